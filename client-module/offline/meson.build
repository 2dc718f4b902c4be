offline_needs = [log_format, volume]
offline = declare_dependency(
  link_with: static_library(
    'offline',
    'age.c',
    'attics.c',
    'attributes.c',
    'blocks.c',
    'copy.c',
    'entries.c',
    'extraction.c',
    'leaf.c',
    'logged.c',
    'offline.c',
    'report.c',
    dependencies: offline_needs,
  ),
  dependencies: offline_needs,
)

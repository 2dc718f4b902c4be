decrypt_needs = [published, source, walker]
decrypt = declare_dependency(
  link_with: static_library(
    'decrypt',
    'attributes.c',
    'decrypt.c',
    'entries.c',
    'extraction.c',
    'leaf.c',
    'outdated.c',
    'quarantines.c',
    'report.c',
    'stored_copy.c',
    dependencies: decrypt_needs,
  ),
  dependencies: decrypt_needs,
)

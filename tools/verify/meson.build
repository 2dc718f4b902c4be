verify = declare_dependency(
  link_with: static_library(
    'verify',
    'item.c',
    'links.c',
    'stretches.c',
    'verify.c',
    'wording.c',
    dependencies: [nfs, store],
  ),
  dependencies: [nfs, store],
)

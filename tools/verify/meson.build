verify = declare_dependency(
  link_with: static_library(
    'verify',
    'links.c',
    'stretches.c',
    'verify.c',
    'wording.c',
    dependencies: store_walker,
  ),
  dependencies: store_walker,
)

plain = declare_dependency(
  link_with: static_library(
    'plain',
    'cache.c',
    'change.c',
    'directory.c',
    'file.c',
    'plain.c',
    'write.c',
    dependencies: store_nfs,
  ),
  dependencies: store_nfs,
)

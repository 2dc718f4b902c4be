plain = declare_dependency(
  link_with: static_library(
    'plain',
    'cache.c',
    'directory.c',
    'file.c',
    'plain.c',
    dependencies: [nfs, store],
  ),
  dependencies: [nfs, store],
)

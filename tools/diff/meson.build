diff = declare_dependency(
  link_with: static_library('diff', 'diff.c', 'suspects.c', dependencies: store_walker),
  dependencies: store_walker,
)

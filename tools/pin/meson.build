pin = declare_dependency(
  link_with: static_library('pin', 'keeper.c', 'pass.c', dependencies: store_walker),
  dependencies: store_walker,
)

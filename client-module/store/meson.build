store = declare_dependency(
  link_with: static_library('store', 'store.c', dependencies: common),
  dependencies: common,
)

store = declare_dependency(
  link_with: static_library('store', 'store.c', dependencies: common),
  dependencies: common,
)

store_nfs = declare_dependency(
  link_with: static_library('store_nfs', 'nfs/connection.c', 'nfs/opens.c', dependencies: nfs),
  dependencies: [nfs, store],
)

store = declare_dependency(
  link_with: static_library(
    'store',
    'store.c',
    'update_queue.c',
    'write_behind.c',
    'write_buffer.c',
    dependencies: common,
  ),
  dependencies: common,
)

store_nfs = declare_dependency(
  link_with: static_library('store_nfs', 'nfs/connection.c', 'nfs/opens.c', dependencies: nfs),
  dependencies: [nfs, store],
)

foreach part : ['update_queue', 'write_buffer']
  test(part, executable(part + '_test', part + '_test.c', dependencies: [store, cmocka]))
endforeach

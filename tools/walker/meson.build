walker = declare_dependency(
  link_with: static_library('walker', 'walker.c', dependencies: common),
  dependencies: common,
)

store_walker_needs = [volume, walker]
store_walker = declare_dependency(
  link_with: static_library(
    'store_walker',
    'each_object.c',
    'store_node.c',
    dependencies: store_walker_needs,
  ),
  dependencies: store_walker_needs,
)

test('walker', executable('walker_test', 'walker_test.c', dependencies: [walker, cmocka]))

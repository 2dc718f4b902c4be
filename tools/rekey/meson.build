rekey = declare_dependency(
  link_with: static_library(
    'rekey',
    'convert.c',
    'rekey.c',
    'renew.c',
    'reseal.c',
    'reseal_plan.c',
    'workers.c',
    dependencies: store_walker,
  ),
  dependencies: store_walker,
)

spool_needs = [object, nfs, store]
spool = declare_dependency(
  link_with: static_library(
    'spool',
    'conflicts.c',
    'frames.c',
    'operation.c',
    'spool.c',
    dependencies: spool_needs,
  ),
  dependencies: spool_needs,
)

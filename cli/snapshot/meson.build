snapshot_sources = files(
  'diff.c',
  'keeper.c',
  'located.c',
  'mounted.c',
  'restore.c',
  'snapshot.c',
  'versions.c',
)

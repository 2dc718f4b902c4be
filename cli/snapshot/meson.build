snapshot_sources = files(
  'diff.c',
  'keeper.c',
  'mounted.c',
  'snapshot.c',
)

snapshot_sources = files(
  'keeper.c',
  'mounted.c',
  'snapshot.c',
)

sandbox_sources = files(
  'changes.c',
  'compare.c',
  'isolation.c',
  'loan.c',
  'overlay.c',
  'reaper.c',
  'report.c',
  'sandbox.c',
)

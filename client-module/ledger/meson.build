ledger = declare_dependency(
  link_with: static_library(
    'ledger',
    'cell.c',
    'entries.c',
    'export.c',
    'full_walk.c',
    'ledger.c',
    'mark.c',
    'pins.c',
    'recent.c',
    'records.c',
    'tables.c',
    'unpublished.c',
    'overflow.c',
    'volumes.c',
    dependencies: [object, dependency('libxxhash'), dependency('sqlite3')],
  ),
  dependencies: [object],
)

test(
  'ledger',
  executable('ledger_test', 'ledger_test.c', dependencies: [ledger, cmocka]),
  timeout: 120,
)

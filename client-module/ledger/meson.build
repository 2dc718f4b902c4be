ledger = declare_dependency(
  link_with: static_library(
    'ledger',
    'cell.c',
    'entry.c',
    'export.c',
    'ledger.c',
    'recent.c',
    'records.c',
    'tables.c',
    'volumes.c',
    'walk.c',
    dependencies: [format, keymgmt, dependency('libxxhash'), dependency('sqlite3')],
  ),
  dependencies: [format, keymgmt],
)

test(
  'ledger',
  executable('ledger_test', 'ledger_test.c', dependencies: [ledger, cmocka]),
  timeout: 120,
)

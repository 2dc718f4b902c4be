credential = declare_dependency(
  link_with: static_library(
    'credential',
    'bech32.c',
    'identity.c',
    'parse.c',
    'recovery.c',
    dependencies: keymgmt,
  ),
  dependencies: keymgmt,
)

test('credential', executable('parse_test', 'parse_test.c', dependencies: [credential, cmocka]))

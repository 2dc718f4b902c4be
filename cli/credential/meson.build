credential_source_needs = [credential, cc.find_library('zxcvbn')]
credential_source = declare_dependency(
  link_with: static_library(
    'credential_source',
    'credstore.c',
    'prompt.c',
    'source.c',
    'strength.c',
    dependencies: credential_source_needs,
  ),
  dependencies: credential_source_needs,
)

test(
  'credential_source',
  executable('source_test', 'source_test.c', dependencies: [credential_source, cmocka]),
)

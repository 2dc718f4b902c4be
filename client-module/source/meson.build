source_needs = [log_format, nfs, object]
source = declare_dependency(
  link_with: static_library(
    'source',
    'copy.c',
    'logged.c',
    'scan.c',
    'server.c',
    'source.c',
    dependencies: source_needs,
  ),
  dependencies: source_needs,
)

test('scan', executable('scan_test', 'scan_test.c', dependencies: [source, cmocka]))

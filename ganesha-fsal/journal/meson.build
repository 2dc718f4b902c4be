log_format_needs = [common, format, dependency('libxxhash')]
log_format = declare_dependency(
  link_with: static_library(
    'log_format',
    'frame.c',
    'gate.c',
    'redo.c',
    dependencies: log_format_needs,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: log_format_needs,
)

# These call back into the rest of FSAL_RTP, so they are compiled as part of it.
journal = declare_dependency(
  sources: files(
    'chain.c',
    'disk.c',
    'journal.c',
    'locator.c',
    'logfile.c',
    'numbers.c',
    'recover.c',
    'replay.c',
  ),
  dependencies: log_format,
)

test('log', executable('log_test', 'log_test.c', dependencies: [log_format, cmocka]))

common = declare_dependency(
  link_with: static_library(
    'common',
    'admissions.c',
    'buffer.c',
    'clock.c',
    'descent.c',
    'environment.c',
    'fault.c',
    'files.c',
    'log.c',
    'loop_thread.c',
    'metrics.c',
    'metrics_socket.c',
    'pool.c',
    'program.c',
    'setting.c',
    'text.c',
    'user_table.c',
    'user_table_watch.c',
    include_directories: root_include,
    dependencies: threads,
    gnu_symbol_visibility: 'hidden',
  ),
  include_directories: root_include,
  dependencies: threads,
)

test('common', executable('common_test', 'common_test.c', dependencies: [common, cmocka]))

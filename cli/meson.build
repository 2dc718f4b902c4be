subdir('server')

executable(
  'rtnfs',
  'control.c',
  'main.c',
  'mount_table.c',
  'options.c',
  'status.c',
  'unmount.c',
  dependencies: [common, server_commands, dependency('jansson'), dependency('mount')],
  install: true,
)

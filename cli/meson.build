subdir('server')

executable(
  'rtnfs',
  'background.c',
  'control.c',
  'daemon.c',
  'init.c',
  'journal.c',
  'main.c',
  'mount.c',
  'mount_options.c',
  'mount_table.c',
  'options.c',
  'share.c',
  'status.c',
  'unmount.c',
  dependencies: [
    fuse_mount,
    keymgmt,
    plain,
    profile,
    server_commands,
    volume,
    dependency('jansson'),
    dependency('mount'),
  ],
  install: true,
)

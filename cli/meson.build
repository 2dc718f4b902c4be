subdir('acl')
subdir('credential')
subdir('doctor')
subdir('fstab')
subdir('keys')
subdir('ledger')
subdir('sandbox')
subdir('saved')
subdir('server')
subdir('snapshot')

rtnfs_needs = [
  credential_source,
  decrypt,
  mount_daemon,
  ledger_tools,
  mirror,
  repair,
  restore,
  server,
  spool_tools,
  verify,
]
rtnfs = executable(
  'rtnfs',
  'adopt.c',
  'decrypt.c',
  'init.c',
  'lock.c',
  'main.c',
  'metrics.c',
  'mirror.c',
  'mount.c',
  'mount_options.c',
  'options.c',
  'output.c',
  'pin.c',
  'rekey.c',
  'spool.c',
  'status.c',
  'sync.c',
  'task_ask.c',
  'unmount.c',
  'verify.c',
  'verify_report.c',
  'who.c',
  acl_sources,
  doctor_sources,
  fstab_sources,
  key_commands,
  ledger_sources,
  sandbox_sources,
  saved_sources,
  server_commands,
  snapshot_sources,
  dependencies: rtnfs_needs,
  install: true,
)

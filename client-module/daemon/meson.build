mount_daemon_needs = [credential, fuse_mount, plain, policy_client, share, dependency('mount')]
mount_daemon = declare_dependency(
  link_with: static_library(
    'mount_daemon',
    'background.c',
    'conflicts.c',
    'control.c',
    'control_wait.c',
    'daemon.c',
    'launch.c',
    'logging.c',
    'metrics.c',
    'mount_table.c',
    'relay.c',
    'status.c',
    'task.c',
    'task_rekey.c',
    'task_seal.c',
    'unmount.c',
    'wiping.c',
    dependencies: mount_daemon_needs,
  ),
  dependencies: mount_daemon_needs,
)

multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: true).stdout().strip()
server_arguments = ['-DGANESHA_PLUGINS="/usr/lib/@0@/ganesha"'.format(multiarch)]

foreach block, lines : ganesha_settings
  server_arguments += '-DGANESHA_@0@_SETTINGS="@1@"'.format(block, lines)
endforeach

# Ganesha itself is not instrumented, so the sanitizer's runtime has to be preloaded into it.
foreach sanitizer, runtime : {'address': 'libasan.so', 'thread': 'libtsan.so'}
  if get_option('b_sanitize').contains(sanitizer)
    found = run_command(cc.cmd_array(), '-print-file-name=' + runtime, check: true)
    server_arguments += '-DSANITIZER_RUNTIME="@0@"'.format(found.stdout().strip())
  endif
endforeach

server_needs = [catalog, common, exporter, policy_bundle, usage_format, profile, record, dependency('inih')]
server = declare_dependency(
  link_with: static_library(
    'server',
    'admit.c',
    'backup.c',
    'ceph.c',
    'clone.c',
    'create.c',
    'daemons.c',
    'folder.c',
    'ganesha.c',
    'heartbeat.c',
    'import/import.c',
    'import/people.c',
    'import/rules.c',
    'import/tree.c',
    'lease.c',
    'logins.c',
    'manage.c',
    'metrics.c',
    'policy.c',
    'probe.c',
    'process.c',
    'realm.c',
    'reclaim_list.c',
    'removal.c',
    'saved_counts.c',
    'server.c',
    'settings.c',
    'site.c',
    'site_keytab.c',
    'spare_room.c',
    'stored_volume.c',
    'supervisor.c',
    'tree_copy.c',
    'tree_walk.c',
    'users.c',
    'volumes.c',
    c_args: server_arguments,
    dependencies: server_needs,
  ),
  dependencies: server_needs,
)

executable(
  'rtnfs-keeper',
  'lease_keeper.c',
  dependencies: server,
  install: true,
  install_dir: 'lib/rtnfs',
)

executable(
  'rtnfs-evict',
  'evict.c',
  dependencies: common,
  install: true,
  install_dir: 'lib/rtnfs',
)

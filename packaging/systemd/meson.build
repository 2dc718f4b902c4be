# ci/build --prefix rewrites the prefix in these, so it must always follow a double quote.
unit_parts = {
  'PREFIX': get_option('prefix'),
  'CONFINED': import('fs').read('confined.conf').strip(),
  'ISOLATED': import('fs').read('isolated.conf').strip(),
}
foreach unit : [
  'rtnfs-logrotate@.service',
  'rtnfs-metrics.service',
  'rtnfs-server-ceph@.service',
  'rtnfs-server-metrics@.service',
  'rtnfs-server@.service',
]
  configure_file(
    input: unit + '.in',
    output: unit,
    configuration: unit_parts,
    install_dir: 'lib/systemd/system',
  )
endforeach
install_data('rtnfs-logrotate@.timer', install_dir: 'lib/systemd/system')
install_data('rtnfs-server-generator', install_dir: 'lib/systemd/system-generators')
install_data('logrotate.conf', install_dir: 'share/rtnfs')

# What an installation holds besides programs: the manual, completion, and systemd's units.
if get_option('fuzz')
  subdir_done()
endif

datadir = get_option('datadir')
mandir = get_option('mandir')
zsh_folder = get_option('prefix') == '/usr' ? 'vendor-completions' : 'site-functions'

install_subdir('../docs', install_dir: datadir / 'doc/rtnfs')
install_data(
  '../CHANGELOG.md',
  '../CONTRIBUTING.md',
  '../README.md',
  install_dir: datadir / 'doc/rtnfs',
)

# Each template, and where the file that is made from it goes.
templates = {
  'completion/_rtnfs': datadir / 'zsh' / zsh_folder,
  'completion/rtnfs': datadir / 'bash-completion/completions',
  'completion/rtnfs.fish': datadir / 'fish/vendor_completions.d',
  'man/mount.rtnfs.8': mandir / 'man8',
  'man/rtnfs-server.8': mandir / 'man8',
  'man/rtnfs-server.conf.5': mandir / 'man5',
  'man/rtnfs.1': mandir / 'man1',
}
inputs = []
outputs = []
folders = []
foreach name, folder : templates
  inputs += name + '.in'
  outputs += name.split('/')[1]
  folders += folder
endforeach
custom_target(
  'manual and completion',
  input: inputs,
  output: outputs,
  command: [
    find_program('/usr/bin/python3', 'python3'),
    '-B',
    files('fill_templates.py'),
    rtnfs,
    files('../docs/reference/commands.md', '../docs/reference/server.md'),
    '@OUTDIR@',
    '@INPUT@',
  ],
  depend_files: ['interface.py', 'roff.py', 'shells.py'],
  install: true,
  install_dir: folders,
)
foreach name : ['mount.fuse.rtnfs.8', 'umount.fuse.rtnfs.8']
  install_symlink(name, pointing_to: 'mount.rtnfs.8', install_dir: mandir / 'man8')
endforeach

subdir('systemd')

subdir('journal')

ganesha_source = get_option('ganesha_source')
if ganesha_source == ''
  warning('the server side is left out; set ganesha_source to build it')
  subdir_done()
endif

# Ganesha keeps its library in a private folder.
ganesha_libdir = '/usr/lib/ganesha'
ganesha = declare_dependency(
  compile_args: [
    '-D_FILE_OFFSET_BITS=64',
    '-isystem' + meson.current_source_dir() / 'ganesha',
    '-isystem' + ganesha_source / 'include',
  ],
  link_args: '-Wl,-rpath,' + ganesha_libdir,
  dependencies: [
    cc.find_library('ganesha_nfsd', dirs: ganesha_libdir),
    dependency('libntirpc', include_type: 'system'),
    dependency('liburcu-bp'),
    dependency('krb5-gssapi'),
    threads,
  ],
)

subdir('hook')

shared_module(
  'fsalrtp',
  'apply.c',
  'below.c',
  'below_xattr.c',
  'check.c',
  'commit.c',
  'create.c',
  'edits.c',
  'epochs.c',
  'export.c',
  'guard/access.c',
  'guard/comparison.c',
  'guard/ending.c',
  'guard/standing.c',
  'guard/update.c',
  'handle.c',
  'lock.c',
  'methods_directory.c',
  'methods_file.c',
  'methods_handle.c',
  'methods_xattr.c',
  'module.c',
  'names.c',
  'pipeline.c',
  'renew.c',
  'replace.c',
  'request.c',
  'reservation.c',
  'reserved.c',
  'stage.c',
  'status.c',
  'survey.c',
  implicit_include_directories: false,
  dependencies: [record, ganesha, journal, policy_oracle],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: 'lib/rtnfs',
  install_rpath: ganesha_libdir,
)

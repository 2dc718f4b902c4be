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

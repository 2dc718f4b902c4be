subdir('journal')
subdir('snapshot')
subdir('usage')

# Lines that `rtnfs server` adds to blocks of Ganesha's configuration.
ganesha_settings = {'CEPH': '', 'CORE': '', 'NFSV4': ''}

ganesha_source = get_option('ganesha_source')
if ganesha_source == ''
  warning('the server side is left out; set ganesha_source to build it')
  subdir_done()
endif

# Ganesha keeps its library in a private folder.
ganesha_libdir = '/usr/lib/ganesha'
ganesha_library = cc.find_library('ganesha_nfsd', dirs: ganesha_libdir)
ntirpc = dependency('libntirpc', include_type: 'system')
ganesha_release = run_command(
  'readlink',
  ganesha_libdir / 'libganesha_nfsd.so',
  check: true,
).stdout().strip().split('.so.')[1]
if ganesha_release not in ['4.3', '6.5']
  error('Ganesha @0@ is installed; use 4.3 (Debian 12) or 6.5 (Debian 13)'.format(ganesha_release))
endif
if ganesha_release == '6.5'
  ganesha_settings = {
    'CEPH': 'Client_Oc = true;', # or each page is a write to the cluster, and waits for it
    'CORE': 'Allow_Set_Io_Flusher_Fail = true;', # or it needs CAP_SYS_RESOURCE
    'NFSV4': 'Expired_Client_Threshold = 0;', # or state outlives a lease by a day
  }
endif

ganesha_headers = declare_dependency(
  compile_args: [
    '-D_FILE_OFFSET_BITS=64',
    '-DGANESHA_MAJOR=' + ganesha_release.split('.')[0],
    '-DGANESHA_RELEASE="@0@"'.format(ganesha_release),
    '-DNTIRPC_RELEASE="@0@"'.format(ntirpc.version()),
    '-isystem' + meson.current_source_dir() / 'ganesha',
    '-isystem' + ganesha_source / 'include',
  ],
  dependencies: [
    ntirpc.partial_dependency(compile_args: true),
    dependency('liburcu-bp'),
    dependency('krb5-gssapi'),
    threads,
  ],
)
ganesha = declare_dependency(
  link_args: '-Wl,-rpath,' + ganesha_libdir,
  dependencies: [ganesha_library, ntirpc, ganesha_headers],
)

subdir('hook')

shared_module(
  'fsalrtp',
  'batch/apply.c',
  'batch/collect.c',
  'batch/commit.c',
  'batch/moves.c',
  'below.c',
  'below_xattr.c',
  'descriptors.c',
  'epochs.c',
  'export.c',
  'guard/access.c',
  'guard/caller_rights.c',
  'guard/comparison.c',
  'guard/ending.c',
  'guard/inherit.c',
  'guard/update.c',
  'guard/vacated.c',
  'handle.c',
  'header_scan.c',
  'lease/headers.c',
  'lease/holders.c',
  'lease/table.c',
  'lease/writers.c',
  'kept.c',
  'lock.c',
  'manage/socket.c',
  'manage/volumes.c',
  'member_list.c',
  'members.c',
  'methods/directory.c',
  'methods/file.c',
  'methods/handle.c',
  'methods/xattr.c',
  'module.c',
  'published/folder.c',
  'published/publication.c',
  'renew.c',
  'replace.c',
  'request.c',
  'reserved.c',
  'rights/adoption.c',
  'rights/contributor.c',
  'rights/last_writer.c',
  'rights/mdcache.c',
  'rights/places.c',
  'rights/reach.c',
  'rights/role.c',
  'shared_syncs.c',
  'status.c',
  'transaction/apply.c',
  'transaction/check.c',
  'transaction/commit.c',
  'transaction/create.c',
  'transaction/edits.c',
  'transaction/names.c',
  'transaction/pipeline.c',
  'transaction/reservation.c',
  'transaction/stage.c',
  'transaction/staged.c',
  'whole_file.c',
  'wire.c',
  implicit_include_directories: false,
  dependencies: [record, ganesha, journal, snapshots, usage, policy_queries],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: 'lib/rtnfs',
  install_rpath: ganesha_libdir,
)

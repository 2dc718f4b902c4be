libfuse = dependency('fuse3', version: '>=3.12', include_type: 'system')
fuse_needs = [libfuse, store, dependency('libxxhash')]

fuse_mount = declare_dependency(
  link_with: static_library(
    'fuse_mount',
    'acl.c',
    'admission.c',
    'attributes.c',
    'baseline.c',
    'counters.c',
    'dialect.c',
    'files.c',
    'interrupts.c',
    'io.c',
    'key_lock.c',
    'listing.c',
    'locks.c',
    'mapping.c',
    'mount.c',
    'mount_point.c',
    'names.c',
    'node.c',
    'notify.c',
    'permissions.c',
    'readahead.c',
    'signals.c',
    'workers.c',
    'writeback.c',
    'xattrs.c',
    dependencies: fuse_needs,
  ),
  dependencies: fuse_needs,
)

libfuse = dependency('fuse3', version: '>=3.12', include_type: 'system')

fuse_mount = declare_dependency(
  link_with: static_library(
    'fuse_mount',
    'acl.c',
    'attributes.c',
    'batch.c',
    'files.c',
    'interrupts.c',
    'io.c',
    'listing.c',
    'locks.c',
    'mount.c',
    'names.c',
    'node.c',
    'notify.c',
    'permit.c',
    'readahead.c',
    'sentry.c',
    'signals.c',
    'tally.c',
    'workers.c',
    'writeback.c',
    'xattrs.c',
    dependencies: [libfuse, nfs, store],
  ),
  dependencies: [libfuse, nfs, store],
)

test('batch', executable('batch_test', 'batch_test.c', dependencies: [fuse_mount, cmocka]))

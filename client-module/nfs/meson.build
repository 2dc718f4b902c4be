rpcgen = find_program('rpcgen')

# rpcgen's C file looks for its header beside its input, so the input goes to the build folder.
nfs4_x = import('fs').copyfile('nfs4.x')
nfs4_h = custom_target(
  input: nfs4_x,
  output: 'nfs4.h',
  command: [rpcgen, '-h', '@INPUT@'],
  capture: true,
)
nfs4_c = custom_target(
  input: nfs4_x,
  output: 'nfs4.c',
  command: [rpcgen, '-c', '@INPUT@'],
  capture: true,
)
nfs4 = declare_dependency(
  sources: nfs4_h,
  link_with: static_library(
    'nfs4',
    nfs4_c,
    nfs4_h,
    c_args: '-Wno-unused-variable',
    include_directories: root_include,
    dependencies: tirpc,
  ),
  dependencies: tirpc,
)

nfs = declare_dependency(
  link_with: static_library(
    'nfs',
    'attributes.c',
    'client.c',
    'compound.c',
    'data.c',
    'dispatch.c',
    'flow.c',
    'lock.c',
    'names.c',
    'open.c',
    'pacing.c',
    'ranges.c',
    'reclaim.c',
    'reply.c',
    'session.c',
    'state_manager.c',
    dependencies: [common, nfs4, rpcsec_gss],
  ),
  dependencies: [common, rpcsec_gss],
)

foreach part : ['compound', 'flow', 'ranges']
  test(
    'nfs ' + part,
    executable(part + '_test', part + '_test.c', dependencies: [nfs, nfs4, cmocka]),
  )
endforeach

# Apart from the rest, so that the server can link it and no code that unwraps keys.
record = declare_dependency(
  link_with: static_library(
    'record',
    'amendment.c',
    'era.c',
    'proof.c',
    'record.c',
    'roles.c',
    'slot_format.c',
    dependencies: format,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: format,
)

keymgmt_needs = [record, dependency('libargon2'), dependency('libsodium'), cc.find_library('unistring')]
keymgmt = declare_dependency(
  link_with: static_library(
    'keymgmt',
    'block.c',
    'create.c',
    'curve.c',
    'derive.c',
    'draft.c',
    'era_signing.c',
    'held_record.c',
    'invitation.c',
    'keyring.c',
    'peers.c',
    'primitive.c',
    'revise/newcomers.c',
    'revise/own_keys.c',
    'revise/people.c',
    'revise/tend.c',
    'revision.c',
    'ring.c',
    'secret.c',
    'signing.c',
    'slot.c',
    'stretch.c',
    'unlock.c',
    dependencies: keymgmt_needs,
  ),
  dependencies: keymgmt_needs,
)

foreach name : ['cipher', 'keyring', 'roles', 'team']
  program = executable(
    name + '_test',
    name + '_test.c',
    c_args: '-DVECTORS_PATH="@0@"'.format(meson.current_source_dir() / 'vectors.txt'),
    dependencies: [keymgmt, cmocka],
  )
  test(name, program, timeout: 120)
endforeach

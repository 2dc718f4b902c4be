key_commands = files(
  'identity.c',
  'invite.c',
  'join.c',
  'key.c',
  'list.c',
  'newcomer.c',
  'own_mounts.c',
  'passphrase.c',
  'recovery_key.c',
  'sealed_check.c',
  'secret_file.c',
  'session.c',
)

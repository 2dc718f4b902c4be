key_commands = files(
  'identity.c',
  'key.c',
  'list.c',
  'passphrase.c',
  'recovery_key.c',
  'sealed_check.c',
  'secret_file.c',
)

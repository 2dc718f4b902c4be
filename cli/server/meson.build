server_commands = files(
  'command.c',
  'entry.c',
  'import_commands.c',
  'snapshot_commands.c',
  'user_commands.c',
  'volume_commands.c',
)

server_commands = files(
  'command.c',
  'entry.c',
  'snapshot_commands.c',
  'user_commands.c',
  'volume_commands.c',
)

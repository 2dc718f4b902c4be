server_commands = files('command.c', 'entry.c', 'user_commands.c', 'volume_commands.c')

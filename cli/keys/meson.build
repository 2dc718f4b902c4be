key_commands = files('identity.c', 'key.c', 'list.c', 'pin.c', 'recovery_key.c')

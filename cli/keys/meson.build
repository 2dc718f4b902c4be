key_commands = files('identity.c', 'key.c', 'pin.c')

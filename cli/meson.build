subdir('server')
executable('rtnfs', 'main.c', 'options.c', dependencies: [common, server_commands], install: true)

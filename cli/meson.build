executable('rtnfs', 'main.c', 'options.c', dependencies: [common], install: true)

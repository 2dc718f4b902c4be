exporter = declare_dependency(
  link_with: static_library('exporter', 'exporter.c', 'exposition.c', dependencies: common),
  dependencies: common,
)

# A program of its own, so that nothing that holds keys or runs as root loads an HTTP parser.
executable(
  'rtnfs-http',
  'http.c',
  dependencies: [common, dependency('libmicrohttpd', include_type: 'system')],
  install: true,
  install_dir: 'lib/rtnfs',
)

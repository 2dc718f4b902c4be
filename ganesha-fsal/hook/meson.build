# It names neither of Ganesha's libraries and binds late, or the loader would refuse it in another
# Ganesha before it could say why. See IN_HOOK in compat.h.
shared_library(
  'rtnfs-hook',
  'counters.c',
  'fd_table.c',
  'hook.c',
  'self_test.c',
  'service/access.c',
  'service/accounts.c',
  'service/calls.c',
  'service/compound.c',
  'service/service.c',
  'service/sessions.c',
  'service/streams.c',
  'service/users.c',
  'transport/connections.c',
  'transport/outbox.c',
  'transport/records.c',
  'tuning/credentials.c',
  'tuning/direct.c',
  'version.c',
  'workarounds/posix_acls.c',
  'workarounds/reply_cache.c',
  'workarounds/reused_inodes.c',
  implicit_include_directories: false,
  dependencies: [acceptor, ganesha_headers],
  c_args: '-DIN_HOOK',
  link_args: '-Wl,-z,lazy',
  override_options: 'b_lundef=false',
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: 'lib/rtnfs',
)

shared_module('rtnfs-bind', 'workarounds/bind.c', install: true, install_dir: 'lib/rtnfs')

if get_option('b_sanitize').contains('address') or get_option('b_sanitize').contains('thread')
  # First, or the runtime starts inside another library's bindtextdomain and wrecks its lock.
  shared_module(
    'rtnfs-dlopen',
    'workarounds/dlopen.c',
    link_args: '-Wl,-z,initfirst',
    install: true,
    install_dir: 'lib/rtnfs',
  )
endif

profile_needs = [common, crypto, dependency('inih')]
profile = declare_dependency(
  link_with: static_library('profile', 'profile.c', dependencies: profile_needs),
  dependencies: profile_needs,
)

# The acceptor and what both ends share, so that a server links nothing of the initiator.
acceptor_needs = [common, crypto, dependency('krb5-gssapi')]
acceptor = declare_dependency(
  link_with: static_library(
    'acceptor',
    'acceptor.c',
    'body.c',
    'context.c',
    'message.c',
    'window.c',
    dependencies: acceptor_needs,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: acceptor_needs,
)

tirpc = dependency('libtirpc', include_type: 'system')
rpcsec_gss_needs = [acceptor, profile, dependency('krb5')]
rpcsec_gss = declare_dependency(
  link_with: static_library(
    'rpcsec_gss',
    'channel.c',
    'client.c',
    'credentials.c',
    'login.c',
    'probe.c',
    'stream.c',
    implicit_include_directories: false, # Kerberos has a profile.h too
    dependencies: [rpcsec_gss_needs, tirpc],
  ),
  dependencies: rpcsec_gss_needs,
)

test('profile', executable('profile_test', 'profile_test.c', dependencies: [profile, cmocka]))
test('wire', executable('wire_test', 'wire_test.c', dependencies: [acceptor, cmocka]))
executable('client_driver', 'client_driver.c', dependencies: rpcsec_gss)

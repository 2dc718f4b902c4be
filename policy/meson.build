# The guard's end, which needs neither Kerberos nor JSON.
policy_queries_needs = [common, format, threads]
policy_queries = declare_dependency(
  link_with: static_library(
    'policy_queries',
    'identity.c',
    'members.c',
    'query.c',
    'rights.c',
    'rights_cache.c',
    dependencies: policy_queries_needs,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: policy_queries_needs,
)

jansson = dependency('jansson')
policy_client_needs = [rpcsec_gss, jansson]
policy_client = declare_dependency(
  link_with: static_library('policy_client', 'client.c', 'json.c', dependencies: policy_client_needs),
  dependencies: policy_client_needs,
)

policy_bundle_needs = [common, format, jansson]
policy_bundle = declare_dependency(
  link_with: static_library('policy_bundle', 'bundle.c', dependencies: policy_bundle_needs),
  dependencies: policy_bundle_needs,
)

policy_service_needs = [acceptor, policy_bundle, policy_queries, jansson, database]
policy_service = declare_dependency(
  link_with: static_library(
    'policy_service',
    'daemon/acl.c',
    'daemon/adoption.c',
    'daemon/answer_call.c',
    'daemon/answer_query.c',
    'daemon/audit.c',
    'daemon/change.c',
    'daemon/counters.c',
    'daemon/export.c',
    'daemon/files.c',
    'daemon/groups.c',
    'daemon/import.c',
    'daemon/notices.c',
    'daemon/report.c',
    'daemon/rules_file.c',
    'daemon/serve.c',
    'daemon/service.c',
    'daemon/users.c',
    'json.c',
    dependencies: policy_service_needs,
  ),
  dependencies: policy_service_needs,
)

executable(
  'rtnfs-policyd',
  'daemon/main.c',
  dependencies: policy_service,
  install: true,
  install_dir: 'lib/rtnfs',
)

executable('decision_bench', 'decision_bench.c', dependencies: policy_queries)
test(
  'users',
  executable(
    'users_test',
    'daemon/users_test.c',
    dependencies: [policy_service, cmocka],
    link_args: '-Wl,--wrap=getpwnam_r',
  ),
)
test('rights', executable('rights_test', 'rights_test.c', dependencies: [policy_queries, cmocka]))

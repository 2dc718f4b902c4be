object_needs = [format, keymgmt, dependency('libzstd')]
object = declare_dependency(
  link_with: static_library(
    'object',
    'bucket.c',
    'cache.c',
    'ciphers.c',
    'compression.c',
    'declaration.c',
    'directory.c',
    'edit.c',
    'edit_runs.c',
    'edit_tree.c',
    'extensions.c',
    'freshness.c',
    'lineage.c',
    'reservation.c',
    'sealed.c',
    'spill.c',
    'version.c',
    'view.c',
    dependencies: object_needs,
  ),
  dependencies: object_needs,
)

foreach name : ['lineage', 'object', 'parsers']
  test(name, executable(name + '_test', name + '_test.c', dependencies: [object, cmocka]))
endforeach

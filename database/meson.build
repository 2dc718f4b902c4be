database_needs = [common, dependency('sqlite3')]
database = declare_dependency(
  link_with: static_library(
    'database',
    'database.c',
    dependencies: database_needs,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: database_needs,
)

# Apart from the rest, so that the server can link it and no code that unwraps keys.
record = declare_dependency(
  link_with: static_library(
    'record',
    'record.c',
    dependencies: format,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: format,
)

decrypt_needs = [catalog, published, source, walker]
decrypt = declare_dependency(
  link_with: static_library(
    'decrypt',
    'attributes.c',
    'decrypt.c',
    'entries.c',
    'extraction.c',
    'input.c',
    'leaf.c',
    'moved.c',
    'outdated.c',
    'past_tree.c',
    'quarantines.c',
    'report.c',
    'stored_copy.c',
    dependencies: decrypt_needs,
  ),
  dependencies: decrypt_needs,
)

decrypt_needs = [ledger, source, walker]
decrypt = declare_dependency(
  link_with: static_library(
    'decrypt',
    'age.c',
    'attics.c',
    'attributes.c',
    'decrypt.c',
    'entries.c',
    'extraction.c',
    'leaf.c',
    'report.c',
    'stored.c',
    dependencies: decrypt_needs,
  ),
  dependencies: decrypt_needs,
)

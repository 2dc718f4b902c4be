ledger_tools_needs = [published, store_walker]
ledger_tools = declare_dependency(
  link_with: static_library(
    'ledger_tools',
    'acceptance.c',
    'differences.c',
    'export_file.c',
    dependencies: ledger_tools_needs,
  ),
  dependencies: ledger_tools_needs,
)

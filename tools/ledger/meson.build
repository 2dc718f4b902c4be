ledger_tools_needs = [ledger, store_walker]
ledger_tools = declare_dependency(
  link_with: static_library(
    'ledger_tools',
    'differences.c',
    'export_file.c',
    dependencies: ledger_tools_needs,
  ),
  dependencies: ledger_tools_needs,
)

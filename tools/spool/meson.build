spool_tools = declare_dependency(
  link_with: static_library('spool_tools', 'save.c', dependencies: spool),
  dependencies: spool,
)

# What the rest of rtnfs needs in order to read snapshots on a disk.
catalog = declare_dependency(
  link_with: static_library(
    'catalog',
    'catalog.c',
    dependencies: [database, format],
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: [database, format],
)

snapshots = declare_dependency(
  sources: files(
    'audience.c',
    'catalog_file.c',
    'changes.c',
    'expire.c',
    'handles.c',
    'history.c',
    'keeper.c',
    'listing.c',
    'note.c',
    'orders.c',
    'packs.c',
    'past.c',
    'revert.c',
    'rollback.c',
    'save.c',
    'save_names.c',
    'successors.c',
    'take.c',
    'updates.c',
  ),
  dependencies: catalog,
)

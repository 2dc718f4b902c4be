repair_needs = [verify, volume, walker]
repair = declare_dependency(
  link_with: static_library(
    'repair',
    'children.c',
    'event.c',
    'examine.c',
    'inspection.c',
    'mend.c',
    'move.c',
    'notes.c',
    'quarantine.c',
    'repair.c',
    'rescue.c',
    'resolve.c',
    'salvage.c',
    'state.c',
    'stored_file.c',
    dependencies: repair_needs,
  ),
  dependencies: repair_needs,
)

repair_needs = [verify, volume, walker]
repair = declare_dependency(
  link_with: static_library(
    'repair',
    'attic.c',
    'children.c',
    'event.c',
    'inspection.c',
    'mend.c',
    'move.c',
    'notes.c',
    'repair.c',
    'rescue.c',
    'salvage.c',
    'settle.c',
    'state.c',
    'stored.c',
    'survey.c',
    dependencies: repair_needs,
  ),
  dependencies: repair_needs,
)

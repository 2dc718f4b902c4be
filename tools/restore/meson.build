restore_needs = [format, walker]
restore = declare_dependency(
  link_with: static_library(
    'restore',
    'apply.c',
    'attributes.c',
    'contents.c',
    'place.c',
    'plan.c',
    'restore.c',
    dependencies: restore_needs,
  ),
  dependencies: restore_needs,
)

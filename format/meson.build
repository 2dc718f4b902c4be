format = declare_dependency(
  link_with: static_library(
    'format',
    'batch.c',
    'charge.c',
    'digest.c',
    'header.c',
    'layout.c',
    'lease.c',
    'listing.c',
    'published.c',
    'schedule.c',
    'seal_marks.c',
    'snapshot.c',
    'stage.c',
    dependencies: [common, crypto],
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: [common, crypto],
)

test('format', executable('format_test', 'format_test.c', dependencies: [format, cmocka]))
test('schedule', executable('schedule_test', 'schedule_test.c', dependencies: [format, cmocka]))

disk_cache = declare_dependency(
  link_with: static_library('disk_cache', 'disk.c', 'pin_file.c', 'room.c', dependencies: object),
  dependencies: object,
)

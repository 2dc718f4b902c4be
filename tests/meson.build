# The fixtures make their volumes with this. It is never installed.
executable(
  'rtnfs-cheap-stretch',
  'cheap_stretch.c',
  objects: rtnfs.extract_all_objects(recursive: false),
  dependencies: rtnfs_needs,
  link_args: '-Wl,--wrap=stretch_choose',
)

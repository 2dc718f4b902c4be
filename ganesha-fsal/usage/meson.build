# What `rtnfs server` shares with FSAL_RTP.
usage_format = declare_dependency(
  link_with: static_library(
    'usage_format',
    'census.c',
    'row.c',
    '../manage/message.c',
    dependencies: log_format,
    gnu_symbol_visibility: 'hidden',
  ),
  dependencies: log_format,
)

usage = declare_dependency(
  sources: files(
    'accounts.c',
    'counts.c',
    'dir_size.c',
    'locks.c',
    'opens.c',
    'quota.c',
    'updates.c',
    'users.c',
    'walk.c',
  ),
  dependencies: usage_format,
)

published_needs = [ledger, nfs]
published = declare_dependency(
  link_with: static_library(
    'published',
    'authors.c',
    'edition.c',
    'head.c',
    'merge.c',
    'publish.c',
    'published.c',
    'remote.c',
    'revision.c',
    'segment.c',
    'undone.c',
    dependencies: published_needs,
  ),
  dependencies: published_needs,
)

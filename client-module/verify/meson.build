verify = declare_dependency(
  link_with: static_library('verify', 'links.c', 'verify.c', dependencies: [nfs, store]),
  dependencies: [nfs, store],
)

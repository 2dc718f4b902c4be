share_needs = [ledger, profile, rekey, volume]
share = declare_dependency(
  link_with: static_library('share', 'follow.c', 'offline.c', 'pin.c', 'share.c', dependencies: share_needs),
  dependencies: share_needs,
)

profile_needs = [common, crypto, dependency('inih')]
profile = declare_dependency(
  link_with: static_library('profile', 'profile.c', dependencies: profile_needs),
  dependencies: profile_needs,
)

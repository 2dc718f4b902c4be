journal = declare_dependency(dependencies: dependency('libxxhash'))

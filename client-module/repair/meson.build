repair = declare_dependency()

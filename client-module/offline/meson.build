offline = declare_dependency()

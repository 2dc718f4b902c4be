rekey = declare_dependency()

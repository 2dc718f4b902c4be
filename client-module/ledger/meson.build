ledger = declare_dependency()

ledger_sources = files('ledger.c')

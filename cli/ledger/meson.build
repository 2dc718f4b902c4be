ledger_sources = files('accept.c', 'carry.c', 'ledger.c', 'opening.c')

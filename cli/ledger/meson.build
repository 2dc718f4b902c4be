ledger_sources = files('ledger.c', 'survey.c')

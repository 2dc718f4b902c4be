task_sources = files('acl_sealed.c', 'ask.c', 'task.c', 'task_rekey.c', 'task_seal.c')

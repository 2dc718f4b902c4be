task_sources = files('ask.c', 'task.c', 'task_rekey.c', 'task_seal.c')

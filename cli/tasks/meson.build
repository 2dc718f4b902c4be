task_sources = []

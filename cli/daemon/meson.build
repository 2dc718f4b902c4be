daemon_sources = files('background.c', 'daemon.c', 'logging.c', 'metrics.c', 'status.c', 'wiping.c')

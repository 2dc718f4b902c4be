saved_sources = files('description.c', 'folder.c', 'resolve.c', 'share.c')

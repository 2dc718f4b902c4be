acl_sources = files('acl.c', 'group.c', 'print.c', 'sealed.c', 'words.c')

fstab_sources = files('helper.c', 'line.c', 'mount_helper.c', 'trust.c', 'umount_helper.c')

# The kernel lists a mount as fuse.rtnfs, so umount and remount look for helpers of that type.
foreach name : ['mount.rtnfs', 'mount.fuse.rtnfs', 'umount.fuse.rtnfs']
  install_symlink(name, pointing_to: '../bin/rtnfs', install_dir: get_option('sbindir'))
endforeach

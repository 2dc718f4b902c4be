#pragma once

#include <stdbool.h>

/* Whether it is a socket of this end of the NFS port: a listener, or what one has accepted. */
bool is_on_nfs_port(int fd);

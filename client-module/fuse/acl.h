/* POSIX ACLs in the form of Linux's xattrs. FUSE leaves it to us to keep them in step with modes.
 */
#pragma once

#include "common/buffer.h"

#include <sys/types.h>

#define ACL_ACCESS_NAME "system.posix_acl_access"
#define ACL_DEFAULT_NAME "system.posix_acl_default"

/* The permission bits that an ACL implies, and whether they say it all. -EINVAL if malformed. */
MUST_CHECK int acl_mode(struct span acl, mode_t *mode, bool *minimal);
/* Makes a well-formed ACL imply these permission bits. */
void acl_set_mode(uint8_t *acl, size_t size, mode_t mode);

#include "client-module/fuse/acl.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>

enum {
    HEADER_BYTES = sizeof(struct posix_acl_xattr_header),
    RULE_BYTES = sizeof(struct posix_acl_xattr_entry),
};

/* Where the rules for the others', the group's and the owner's bits lie. Zero for none. */
struct classes {
    size_t at[3];
};

static struct posix_acl_xattr_entry rule_at(const uint8_t *acl, size_t at)
{
    struct posix_acl_xattr_entry rule;

    memcpy(&rule, acl + at, sizeof rule);
    return rule;
}

/* A mask follows the owning group's rule, and stands in for it. */
static struct classes find_classes(struct span acl)
{
    struct classes classes = {0};

    for (size_t at = HEADER_BYTES; at + RULE_BYTES <= acl.size; at += RULE_BYTES) {
        uint16_t tag = le16toh(rule_at(acl.data, at).e_tag);

        if (tag == ACL_OTHER)
            classes.at[0] = at;
        else if (tag == ACL_GROUP_OBJ || tag == ACL_MASK)
            classes.at[1] = at;
        else if (tag == ACL_USER_OBJ)
            classes.at[2] = at;
    }
    return classes;
}

int acl_mode(struct span acl, mode_t *mode, bool *minimal)
{
    struct classes classes = find_classes(acl);
    struct posix_acl_xattr_header header;
    struct reader in = reader_of(acl);

    if (reader_copy(&in, &header, sizeof header) < 0 ||
        le32toh(header.a_version) != POSIX_ACL_XATTR_VERSION || in.rest.size % RULE_BYTES)
        return -EINVAL;
    *mode = 0;
    for (unsigned i = 0; i < COUNT_OF(classes.at); i++) {
        if (!classes.at[i])
            return -EINVAL;
        *mode |= (le16toh(rule_at(acl.data, classes.at[i]).e_perm) & 7U) << (3 * i);
    }
    *minimal = in.rest.size == COUNT_OF(classes.at) * RULE_BYTES;
    return 0;
}

void acl_set_mode(uint8_t *acl, size_t size, mode_t mode)
{
    struct classes classes = find_classes(span_of(acl, size));

    for (unsigned i = 0; i < COUNT_OF(classes.at) && classes.at[i]; i++) {
        struct posix_acl_xattr_entry rule = rule_at(acl, classes.at[i]);

        rule.e_perm = htole16((mode >> (3 * i)) & 7);
        memcpy(acl + classes.at[i], &rule, sizeof rule);
    }
}

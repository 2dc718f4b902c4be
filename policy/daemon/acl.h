/*
 * The ACL of a range. It is stored as a JSON array in one canonical form, so that ranges with equal
 * ACLs have equal text. A user or group has at most one entry for each right.
 */
#pragma once

#include "policy/daemon/groups.h"
#include "policy/daemon/service.h"
#include "policy/rights.h"

#define FOR_EVER INT64_MAX

struct acl_entry {
    char who[256];    /* a principal, or "@group" */
    enum right right; /* RIGHT_READ, or RIGHT_WRITE, which includes it */
    int64_t until;    /* the first second in which it is void */
};

struct acl {
    size_t count;
    struct acl_entry entries[ACL_ENTRIES_MAX];
};

const char *acl_right_name(unsigned rights);
/* -EBADMSG unless it is "read" or "write". */
MUST_CHECK int acl_parse_right(const char *name, enum right *out);

/* NULL gives an empty ACL. */
MUST_CHECK int acl_parse(const char *text, struct acl *out);
/* The caller frees it. NULL if memory ran out. */
char *acl_format(const struct acl *acl);
/* For people: a new reference, or NULL. */
json_t *acl_describe(const struct acl_entry *entry, int64_t now);

/* Replaces the entry for the same user and right. -E2BIG if there is no room. */
MUST_CHECK int acl_grant(struct acl *acl, const struct acl_entry *entry);
/* Without write, read stays for as long as write would have. Without read, nothing stays. */
void acl_revoke(struct acl *acl, const struct acl_entry *entry);
void acl_drop_expired(struct acl *acl, int64_t now);

/* The entry that gives the principal the most, and for the longest. Leaves NULL if none does. */
MUST_CHECK int acl_best_entry(const struct acl *acl, struct database *database,
                              struct person person, int64_t now, const struct acl_entry **out);

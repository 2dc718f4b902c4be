/*
 * Who may reach a volume without a key slot, as `rtnfs server admit` lists them
 * (docs/reference/users.md).
 */
#pragma once

#include "common/user_table.h"

/* In the policy service's folder. */
#define ADMISSIONS_FILE "admissions"

enum {
    ADMISSIONS_BYTES_MAX = 1 << 20,
    ADMISSION_ID_DIGITS = 64,
};

struct admission {
    char volume_id[ADMISSION_ID_DIGITS + 1];
    char principal[256];
    struct user acts_as; /* with an empty principal if they act as themselves */
    bool is_renamed;     /* that was their name, so they have its standing, and nobody else has */
};

struct admissions {
    struct admission *items;
    size_t count;
};

/* No file is an empty list. -EBADMSG for a bad line. Needs admissions_clear even after a failure.
 */
MUST_CHECK int admissions_read(const char *path, struct admissions *out);
MUST_CHECK int admissions_add(struct admissions *list, const struct admission *admission);
/* Leaves only those of one volume. */
void admissions_narrow(struct admissions *list, const uint8_t *volume_id);
/* For such a list. These give NULL if there is none. */
const struct admission *admissions_find(const struct admissions *list, const char *principal);
const struct admission *admissions_find_renamed(const struct admissions *list, const char *former);
MUST_CHECK int admissions_write(const char *path, const struct admissions *list);
void admissions_clear(struct admissions *list);

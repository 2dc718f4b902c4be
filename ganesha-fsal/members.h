/*
 * Who belongs to each volume: the principals that have a slot in its signed record, and those whom
 * the server's administrator has admitted. Thread-safe.
 *
 * A record or an admission that changes behind the server's back counts within a second, and at the
 * next look-up of the volume. While a record is damaged, the members stay as they last were.
 */
#pragma once

#include "common/user_table.h"
#include "ganesha-fsal/below.h"
#include "keymgmt/record.h"

/* One volume id in one export. Never freed. */
struct members;

/*
 * For an entry of the export's root. -ENODATA unless it has a sound record, or has had one.
 * -ENOTSUP if that is in a newer format.
 */
MUST_CHECK int members_of_directory(struct handle *directory, struct members **out);
/* -ESTALE if the export has no such volume. */
MUST_CHECK int members_of_id(const uint8_t *volume_id, struct members **out);
const uint8_t *members_volume_id(const struct members *members);

/* After its directory has left the export: its handles are stale, unless or until a copy is there.
 */
void members_forget(struct members *members);

/* Whether the new record takes the last slot of someone whose admission would still let them in. */
bool members_would_linger(struct members *members, const struct record *old,
                          const struct record *new);

struct membership {
    struct user acts_as; /* with an empty principal, unless they are admitted as another */
    enum role role;
    uint64_t end;
    bool is_admin;
    bool is_renamed;   /* acts_as is their own former name */
    bool is_read_only; /* the volume is, so the role is a reader's at most */
    bool has_adopted;
    bool is_alone;      /* nobody else has ever had a slot, or is admitted */
    bool knows_writers; /* rights/last_writer.h */
    uint64_t serial;    /* of the list that said so; no two have the same */
};

/* -EACCES for a stranger, or someone whose time has ended. -ESTALE in a removed volume. */
MUST_CHECK int members_check(struct members *members, const char *principal,
                             struct membership *out);

/* These do no I/O, and may be called with any lock. */
bool members_have_changed(const struct members *members, const struct membership *since);
bool members_has_adopted(struct members *members, const char *adopter, const char *leaver);
bool members_is_admitted(struct members *members, const char *principal);

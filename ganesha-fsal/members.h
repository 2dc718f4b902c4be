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

struct record;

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

/*
 * -EACCES for a stranger, and -ESTALE in a volume that was removed. acts_as gets an empty
 * principal, unless they are admitted as another.
 */
MUST_CHECK int members_check(struct members *members, const char *principal, struct user *acts_as);

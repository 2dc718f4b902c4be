/*
 * What the volume's record says of the mount's principal. The server enforces that, so here it only
 * decides what programs are shown, and what may run behind.
 */
#pragma once

#include "client-module/store/store.h"
#include "keymgmt/record.h"

/* For `rtnfs who`: name fields for an object's maker, its owner, and its last writer. */
#define STANDING_WHO_XATTR STORE_OWN_XATTRS "who"

struct object;
struct version;
struct volume;

/* Under the volume's lock. Starts zeroed. */
struct own_standing {
    uint64_t serial; /* of the record */
    enum role role;
    uint64_t end;
    bool has_others;            /* whose bursts may run behind */
    struct adoption *adoptions; /* all of the record's */
    size_t adoption_count;
};

/* Takes up the keyring's record, if that is newer. */
MUST_CHECK int standing_follow(struct store *store);
/* The store's `recheck`. */
int standing_recheck(struct store *store);
struct own_standing standing_now(struct store *store);

/* These need the volume's lock held. */
/* Whether the mount's principal is this one, or has adopted what they made. */
bool standing_owns(const struct volume *volume, const char *maker);
/* Whether it may write, as an editor, an object of this mode that is not its own. */
bool standing_edits(const struct volume *volume, mode_t mode);

/* The value of STANDING_WHO_XATTR for a version that was just fetched. The caller frees *out. */
MUST_CHECK int standing_who(struct object *object, const struct version *version, uint8_t **out,
                            size_t *size);

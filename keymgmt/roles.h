/* What a record says that each person may do (docs/reference/roles.md). It needs no secret. */
#pragma once

#include "keymgmt/record.h"

#include <sys/stat.h>

enum {
    INVITATION_SECONDS = 7 * 24 * 3600,
};

#define NO_END UINT64_MAX
#define ROLE_NAMES "editor, member, contributor, reader or mirror"

const char *role_name(enum role role);
/* -EINVAL for an unknown name. */
MUST_CHECK int role_parse(const char *name, enum role *out);

/* Whether an editor may make this change to the mode of what is not theirs. */
bool role_keeps_audience(mode_t before, mode_t after, bool is_directory);

/* The first second in which the slot is void, or NO_END. */
uint64_t slot_end(const struct record_slot *slot);
bool slot_is_unused_invitation(const struct record_slot *slot);
/* Whether the record wraps the current epoch key to it. */
bool slot_has_key(const struct record_slot *slot);
/* Whether only its host says whose key it is, which is too little for a sealed range. */
bool slot_is_unvouched(const struct record_slot *slot);

/* A principal's slots, taken together. */
struct standing {
    enum role role;
    bool is_admin;
    uint64_t end; /* that of the slot which lasts longest */
};

/* The principal's first slot, or NULL. */
const struct record_slot *record_slot_of(const struct record *record, const char *principal);
/* Someone with no slot is a member whose time has ended. */
struct standing record_standing(const struct record *record, const char *principal);
/* The latest epoch that a slot of the principal's has ended, or NULL. */
const struct past_epoch *record_last_leave(const struct record *record, const char *principal);
/*
 * Gives a name with no realm one: the caller's if the record knows such a person, and otherwise
 * that of their login. The two differ for someone whom an import has renamed.
 */
MUST_CHECK int record_qualify(const struct record *record, const char *name, const char *caller,
                              const char *login, char out[256]);
/* NULL unless somebody has adopted what the leaver made. */
struct adoption *record_adoption(const struct record *record, const char *leaver);

/* Past this, only admins add to a record, so that they have room left to remove people. */
bool record_is_crowded(const struct record *record);

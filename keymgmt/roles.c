#include "keymgmt/roles.h"

#include <string.h>
#include <sys/param.h>

#include "common/text.h"

enum {
    CROWDED_BYTES = 512000,
    CROWDED_EPOCHS = 6000,
};

static const char *const names[] = {"mirror", "reader", "contributor", "member", "editor"};

const char *role_name(enum role role)
{
    return names[role - ROLE_MIRROR];
}

int role_parse(const char *name, enum role *out)
{
    for (enum role role = ROLE_MIRROR; role <= ROLE_EDITOR; role++) {
        if (strcmp(name, role_name(role)) == 0) {
            *out = role;
            return 0;
        }
    }
    return -EINVAL;
}

bool role_keeps_audience(mode_t before, mode_t after, bool is_directory)
{
    return !((before ^ after) & (S_IROTH | S_IWOTH | (is_directory ? S_IXOTH | S_ISVTX : 0)));
}

bool slot_is_unused_invitation(const struct record_slot *slot)
{
    return slot->kind == SLOT_INVITATION && slot->heir.state != HEIR_SIGNED;
}

uint64_t slot_end(const struct record_slot *slot)
{
    const uint64_t end = slot->until ?: NO_END;

    if (slot->has_ended)
        return 0;
    return slot_is_unused_invitation(slot) ? MIN(end, slot->created + INVITATION_SECONDS) : end;
}

bool slot_has_key(const struct record_slot *slot)
{
    return slot->role != ROLE_MIRROR && !slot->has_ended;
}

bool slot_is_unvouched(const struct record_slot *slot)
{
    return *slot->host && !slot->is_countersigned;
}

const struct record_slot *record_slot_of(const struct record *record, const char *principal)
{
    for (size_t i = 0; i < record->slot_count; i++)
        if (strcmp(record->slots[i].principal, principal) == 0)
            return &record->slots[i];
    return NULL;
}

struct standing record_standing(const struct record *record, const char *principal)
{
    const struct record_slot *slot = record_slot_of(record, principal);
    struct standing standing = {.role = slot ? slot->role : ROLE_MEMBER};

    for (; slot && slot < record->slots + record->slot_count; slot++) {
        if (strcmp(slot->principal, principal) != 0)
            continue;
        standing.is_admin |= slot->admin;
        standing.end = MAX(standing.end, slot_end(slot));
    }
    return standing;
}

const struct past_epoch *record_last_leave(const struct record *record, const char *principal)
{
    for (size_t i = record->summary.epoch - 1; i > 0; i--)
        if (strcmp(record->past[i - 1].principal, principal) == 0)
            return &record->past[i - 1];
    return NULL;
}

int record_qualify(const struct record *record, const char *name, const char *caller,
                   const char *login, char out[256])
{
    if (strchr(name, '@'))
        return text_format(out, 256, "%s", name);
    if (text_format(out, 256, "%s%s", name, strrchr(caller, '@') ?: "") == 0 &&
        (record_slot_of(record, out) || record_last_leave(record, out)))
        return 0;
    return text_format(out, 256, "%s%s", name, strrchr(login, '@') ?: "");
}

struct adoption *record_adoption(const struct record *record, const char *leaver)
{
    for (size_t i = 0; i < record->adoption_count; i++)
        if (strcmp(record->adoptions[i].leaver, leaver) == 0)
            return &record->adoptions[i];
    return NULL;
}

bool record_is_crowded(const struct record *record)
{
    return record->fixed.size > CROWDED_BYTES || record->summary.epoch > CROWDED_EPOCHS;
}

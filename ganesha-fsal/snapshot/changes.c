#include "ganesha-fsal/snapshot/changes.h"

#include "common/text.h"
#include "ganesha-fsal/members.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/snapshot/audience.h"
#include "ganesha-fsal/snapshot/note.h"

enum {
    NAMES_PER_VALUE = 500
};

int changes_are_partial(struct database *catalog, int64_t from, int64_t to)
{
    return database_number(
        catalog, "SELECT 1 FROM snapshots WHERE number >= ?1 AND number < ?2 AND is_partial",
        VALUES(value_number(from), value_number(to)), &(int64_t){0});
}

static int write_names(struct history *history, struct past_note note, int64_t to, const char *key,
                       struct writer *out)
{
    SCOPED(history_use_end) struct history_use use = {0};
    uint8_t hashes[NAMES_PER_VALUE][NAME_HASH_BYTES];
    struct changes changes = {.born = note.born};
    size_t count = 0;
    char name[256];
    int64_t from;
    int result;

    key += strlen(KEY_CHANGES);
    TRY(snapshot_unspell(&key, &from));
    TRY(text_format(name, sizeof name, "%s", key));
    TRY(history_use(history, false, &use));
    TRY(result = changes_are_partial(use.catalog, from, to));
    changes.is_partial = result;
    while (count < NAMES_PER_VALUE &&
           (result = catalog_next_name(use.catalog, note.id, from, to, name)) > 0)
        count += text_unhex(name, hashes[count], NAME_HASH_BYTES) == 0;
    TRY(result);
    changes.has_more = count == NAMES_PER_VALUE;
    changes.names = span_of(hashes, count * NAME_HASH_BYTES);
    changes_encode(out, &changes);
    return 0;
}

/* Once a directory has been removed, only its rows have its birth. */
static int find_birth(struct past *past, struct past_note *out)
{
    SCOPED(history_use_end) struct history_use use = {0};
    const int result = past->live ? note_read(past->live, out) : -ESTALE;

    if (result != -ESTALE)
        return result;
    TRY(past_identify(past));
    *out = (struct past_note){.id = past->id};
    TRY(history_use(past->history, false, &use));
    return database_number(use.catalog, "SELECT born FROM states WHERE object = ?1",
                           VALUES(value_number(past->id)), &out->born);
}

int changes_write(struct past *past, const char *key, struct writer *out)
{
    struct past_note note;

    TRY(past->is_directory ? audience_check_search(past) : 0);
    TRY(find_birth(past, &note));
    return write_names(past->history, note, past->number, key, out);
}

int changes_write_live(struct handle *object, const char *key, struct writer *out)
{
    struct history *history;
    struct past_note note;
    struct facts facts;

    if (!object->volume)
        return -EINVAL;
    TRY(below_facts(object, &facts));
    TRY(handle_is_directory(object) ? role_access_by_mode(object, &facts, FSAL_X_OK) : 0);
    TRY(history_find(members_volume_id(object->volume), &history));
    TRY(note_read(object, &note));
    return history_judge(history, write_names(history, note, INT64_MAX, key, out));
}

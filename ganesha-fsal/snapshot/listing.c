/*
 * The live names come first and the catalog's after them, since a name has a row before it goes.
 * So one can be listed twice, and none is missed.
 */
#include "ganesha-fsal/snapshot/listing.h"

#include "common/text.h"
#include "format/listing.h"
#include "ganesha-fsal/snapshot/audience.h"
#include "ganesha-fsal/snapshot/changes.h"
#include "ganesha-fsal/snapshot/note.h"

enum {
    LOOKS_MAX = 16384 /* at live entries, for one value */
};

struct search {
    struct past *directory;
    int64_t since;
    fsal_cookie_t cookie;
    unsigned looks;
    struct listing_page page;
};

static void add_name(struct listing_page *page, const char *name)
{
    page->count += text_unhex(name, page->items[page->count].name, NAME_HASH_BYTES) == 0;
}

/* Returns 1 to stop. */
static int look_at(struct handle *directory, const char *name, struct handle *entry, void *argument)
{
    struct search *search = argument;
    struct past_note note = {0};

    (void)directory;
    if (!search->since || note_read(entry, &note) < 0 || note.born >= search->since)
        add_name(&search->page, name);
    return ++search->looks == LOOKS_MAX || search->page.count == LISTED_MAX;
}

/* Returns 1 if there may be more. */
static int gather_live(struct search *search)
{
    struct handle *live = search->directory->live;
    const int result = live ? below_list_from(live, &search->cookie, look_at, search) : 0;

    /* A listing fails if someone removes an entry under it. */
    if (result != -ENOENT && result != -ESTALE)
        return result;
    return search->looks ? 1 : below_is_removed(live) ? 0 : -EAGAIN;
}

static int gather_saved(struct search *search, const char *after)
{
    SCOPED(history_use_end) struct history_use use = {0};
    struct past *directory = search->directory;
    char name[256];
    int found = 1;

    TRY(text_format(name, sizeof name, "%s", after));
    TRY(past_identify(directory));
    TRY(history_use(directory->history, false, &use));
    while (search->page.count < LISTED_MAX &&
           (found = catalog_next_name(use.catalog, directory->id,
                                      search->since ?: directory->number, INT64_MAX, name)) > 0)
        add_name(&search->page, name);
    /* The rows of a snapshot that has been deleted may have gone. */
    if (search->since)
        search->page.is_partial =
            changes_are_partial(use.catalog, search->since, directory->number) != 0 ||
            database_number(use.catalog,
                            "SELECT 1 FROM snapshots WHERE number = ?1 AND name NOT NULL",
                            VALUES(value_number(search->since)), &(int64_t){0}) <= 0;
    if (found <= 0)
        return found;
    return text_format(search->page.cursor, sizeof search->page.cursor, LISTING_START_OLD "%s",
                       name);
}

static int gather(struct search *search, const char *cursor)
{
    if (*cursor == *LISTING_START_OLD)
        return gather_saved(search, cursor + 1);
    if (*cursor != *LISTING_START ||
        text_unhex(cursor + 1, &search->cookie, sizeof search->cookie) < 0)
        return -EINVAL;
    const int has_more = gather_live(search);

    if (has_more <= 0)
        return has_more ?: gather_saved(search, "");
    *search->page.cursor = *LISTING_START;
    text_hex(&search->cookie, sizeof search->cookie, search->page.cursor + 1);
    return 0;
}

static int describe(struct past *directory, struct listed *out)
{
    AUTO(handle_release) struct handle *present = NULL;
    SCOPED(past_clear) struct past found = {0};
    char name[2 * NAME_HASH_BYTES + 1];
    struct past_state state;
    struct header header;

    text_hex(out->name, sizeof out->name, name);
    int result = past_lookup(directory, name, &found, &present);

    result = result ?: audience_check_successors(&found);
    out->kind = result == -ENOENT ? LISTED_ABSENT : LISTED_DENIED;
    if (result < 0)
        return result == -ENOENT || result == -EACCES ? 0 : result;
    TRY(past_state(&found, &state));
    out->mode = state.mode & LISTED_MODE_MAX;
    out->kind = found.is_directory ? LISTED_DIRECTORY : LISTED_FILE;
    if (listed_describe(span_of(state.header, state.header_size), out, &header) < 0)
        out->kind = LISTED_DAMAGED;
    return 0;
}

static int describe_self(struct past *directory, struct writer *out)
{
    struct past_state state;

    TRY(past_state(directory, &state));
    writer_u16(out, state.mode & LISTED_MODE_MAX);
    return 0;
}

int listing_write(struct past *directory, const char *key, struct writer *out)
{
    AUTO_FREE struct search *search = gsh_calloc(1, sizeof *search);

    key += strlen(KEY_LISTING);
    if (!directory->is_directory)
        return -EINVAL;
    TRY(audience_check_search(directory));
    if (strcmp(key, LISTING_MODE) == 0)
        return describe_self(directory, out);
    TRY(snapshot_unspell(&key, &search->since));
    search->directory = directory;
    TRY(gather(search, key));
    for (size_t i = 0; i < search->page.count; i++)
        TRY(describe(directory, &search->page.items[i]));
    /* Had the snapshot been deleted meanwhile, rows would have been missed. */
    TRY(past_state(directory, &(struct past_state){0}));
    listing_encode(out, &search->page);
    return 0;
}

/*
 * It goes from the root down, so each directory is in its place before anything moves into it. One
 * that the snapshot lacks may hold what it has elsewhere, and so is emptied only at the end.
 */
#include "ganesha-fsal/snapshot/revert.h"

#include "common/files.h"
#include "common/text.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/last_writer.h"
#include "ganesha-fsal/snapshot/note.h"
#include "ganesha-fsal/snapshot/packs.h"
#include "ganesha-fsal/snapshot/save_names.h"
#include "ganesha-fsal/transaction/create.h"
#include "ganesha-fsal/transaction/names.h"
#include "ganesha-fsal/usage/walk.h"

#include <utlist.h>

/* A name in a directory. Its directory is a reference. */
struct item {
    struct handle *directory;
    bool is_entered;
    struct item *next;
    char name[];
};

struct revert {
    struct history_pass pass;
    int64_t number;
    struct item *unvisited; /* directories that are in their place, with no name */
    struct item *unwanted;
    struct item *names; /* of the directory in hand */
};

static void push(struct item **list, struct handle *directory, const char *name)
{
    struct item *item = gsh_calloc(1, sizeof *item + strlen(name) + 1);

    item->directory = handle_hold(directory);
    memcpy(item->name, name, strlen(name) + 1);
    LL_PREPEND(*list, item);
}

static void item_free(struct item *item)
{
    handle_release(item->directory);
    gsh_free(item);
}
DEFINE_AUTO(struct item, item_free)

static struct item *pop(struct item **list)
{
    struct item *item = *list;

    *list = item->next;
    return item;
}

static void revert_clear(struct revert *revert)
{
    struct item **lists[] = {&revert->unvisited, &revert->unwanted, &revert->names};

    for (size_t i = 0; i < COUNT_OF(lists); i++)
        while (*lists[i])
            item_free(pop(lists[i]));
}

static int push_name(struct handle *directory, const char *name, struct handle *entry, void *list)
{
    (void)entry;
    if (strncmp(name, RESERVED_NAME_PREFIX, strlen(RESERVED_NAME_PREFIX)) != 0)
        push(list, directory, name);
    return 0;
}

static int draw_name(char out[2 * NAME_HASH_BYTES + 1])
{
    uint8_t bytes[NAME_HASH_BYTES];

    TRY(random_fill(bytes, sizeof bytes));
    text_hex(bytes, sizeof bytes, out);
    return 0;
}

static int save_edits(const struct revert *revert, const struct name_edit *edits, size_t count)
{
    struct save save = {&revert->pass, .names = edits, .name_count = count};
    int result = 0;

    for (size_t i = 0; i < count && result >= 0; i++) {
        result = save_is_needed(&save, edits[i].directory);
        if (result > 0)
            result = save_way_to_directory(&save, edits[i].directory);
    }
    return save_end(&save, result < 0 ? result : save_names(&save));
}

/* A directory must be empty, but for its body. */
static int remove_entry(const struct revert *revert, struct handle *directory, const char *name,
                        struct handle *entry)
{
    AUTO(handle_release) struct handle *body = NULL;

    TRY(past_live_body(&(struct past){.is_directory = handle_is_directory(entry), .live = entry},
                       &body));
    {
        WITH_GATE(journal_gate(journal_current()));
        const struct name_edit edit = {&(struct subject){.object = directory}, name,
                                       .before = &(struct subject){entry, .body = body}};

        TRY(save_edits(revert, &edit, 1));
        TRY(names_apply(&(struct name_change){NAME_REMOVE, .from.object = directory,
                                              .from_name = name, .victim.object = entry}));
    }
    handle_forget(entry); /* or else a file that Ganesha has cached would keep its room */
    if (body)
        handle_forget(body);
    return 0;
}

static int move_directory(const struct revert *revert, struct handle *moved, struct handle *to,
                          const char *to_name)
{
    WITH_GATE(journal_gate(journal_current()));
    AUTO(handle_release) struct handle *from = NULL;
    struct subject subject = {.object = moved};
    char from_name[256];

    TRY(below_lookup(moved, "..", NULL, &from));
    TRY(note_find_name(moved, from, from_name));
    const struct name_edit edits[] = {
        {&(struct subject){.object = from}, from_name, .before = &subject},
        {&(struct subject){.object = to}, to_name, .after = &subject},
    };

    TRY(save_edits(revert, edits, COUNT_OF(edits)));
    return below_rename(moved, from, from_name, to, to_name);
}

/* It gets the removed one's note, so that all snapshots take it for that. */
static int make_directory(struct past *wanted, const char *temp_name)
{
    SCOPED(history_use_end) struct history_use use = {0};
    struct past_note note = {.id = wanted->id};
    struct past_state state;

    TRY(past_state(wanted, &state));
    TRY(history_use(wanted->history, false, &use));
    TRY(database_number(use.catalog, "SELECT born FROM states WHERE object = ?1",
                        VALUES(value_number(wanted->id)), &note.born));
    history_use_end(&use);
    TRY(below_mkdir(temp_dir_current(), temp_name, S_IRWXU, &wanted->live));
    TRY(below_set_owner(wanted->live, state.owner, state.group));
    return note_write(wanted->live, note);
}

static int bring(const struct revert *revert, struct past *wanted, struct handle *directory,
                 const char *name)
{
    if (wanted->is_directory && wanted->live)
        return move_directory(revert, wanted->live, directory, name);
    WITH_GATE(journal_gate(journal_current()));
    char temp_name[2 * NAME_HASH_BYTES + 1];

    TRY(wanted->live ? 0 : draw_name(temp_name) ?: make_directory(wanted, temp_name));
    struct subject subject = {wanted->live, .is_made = wanted->is_directory};
    const struct name_edit edit = {&(struct subject){.object = directory}, name, .after = &subject};
    struct save save = {&revert->pass, .names = &edit, .name_count = 1, .has_noted = true};

    TRY(save_end(&save, save_return(&save, &edit)));
    return wanted->is_directory
               ? below_rename(wanted->live, temp_dir_current(), temp_name, directory, name)
               : below_link(wanted->live, directory, name);
}

static int evict(struct revert *revert, struct handle *directory, const char *name,
                 struct handle *present, bool is_needed)
{
    char aside[2 * NAME_HASH_BYTES + 1];

    if (!handle_is_directory(present))
        return remove_entry(revert, directory, name, present);
    if (is_needed)
        TRY(draw_name(aside) ?: move_directory(revert, present, directory, aside));
    push(&revert->unwanted, directory, is_needed ? aside : name);
    return 0;
}

/* Moves *chunk to the next one, from there on, that has been saved since. Returns 1 if any has. */
static int next_chunk(struct database *catalog, const struct past *past, int64_t *chunk,
                      int64_t slots[CHUNK_PLACES])
{
    const int found = database_number(
        catalog,
        "SELECT chunk FROM places WHERE object = ?1 AND chunk >= ?2 AND +until >= ?3 ORDER BY "
        "chunk",
        VALUES(value_number(past->id), value_number(*chunk), value_number(past->number)), chunk);

    if (found > 0)
        TRY(catalog_find_slots(catalog, past->id, past->number, *chunk * CHUNK_PLACES, CHUNK_PLACES,
                               slots));
    return found;
}

struct rewrite {
    struct past *past;
    struct past_state state;
    struct subject subject;
    struct save save;
    struct below_file file; /* closed while it saves */
};

/* Saves each run of places that differs from the snapshot's, or once the file is open writes it. */
static int each_run(struct rewrite *work)
{
    AUTO_FREE uint8_t *bytes = packs_buffer_new(CHUNK_PLACES);
    const bool writes = work->file.state;
    int64_t slots[CHUNK_PLACES];

    for (int64_t chunk = 0;; chunk++) {
        TRY(save_begin(&work->save));
        const int found = next_chunk(work->save.use.catalog, work->past, &chunk, slots);

        if (found <= 0)
            return found;
        TRY(writes ? packs_read(work->past->history, slots, CHUNK_PLACES, bytes) : 0);
        for (uint64_t first = 0, end; first < CHUNK_PLACES; first = end + 1) {
            for (end = first; end < CHUNK_PLACES && slots[end] != SLOT_LIVE;)
                end++;
            const struct edit run =
                edit_clip((struct edit){EDIT_WRITE, (chunk * CHUNK_PLACES + first) * BLOCK_BYTES,
                                        (end - first) * BLOCK_BYTES, bytes + first * BLOCK_BYTES},
                          0, MAX(work->state.size, 0));

            TRY(writes ? below_write(&work->file, run.offset, span_of(run.data, run.length))
                       : save_places(&work->save, &work->subject, run));
        }
    }
}

static int save_present(struct rewrite *work, struct handle *directory, const char *name)
{
    struct save *save = &work->save;
    struct facts facts = {.size = UINT64_MAX};
    const int is_needed = save_is_needed(save, &work->subject);

    if (is_needed <= 0)
        return is_needed;
    TRY(work->subject.body ? below_facts(work->subject.body, &facts) : 0);
    TRY(save_state(save, &work->subject, (int64_t)facts.size));
    TRY(work->past->is_directory
            ? save_way_to_directory(save, &work->subject)
            : save_way_to_file(save, &work->subject, facts.links > 1 ? NULL : directory, name));
    if (!work->subject.body)
        return 0;
    TRY(each_run(work));
    return save_places(save, &work->subject,
                       edit_clip((struct edit){EDIT_DEALLOCATE, .length = facts.size},
                                 MAX(work->state.size, 0), UINT64_MAX));
}

static int write_body(struct rewrite *work, struct handle *body)
{
    const struct past_state *state = &work->state;
    const struct span header = span_of(state->header, state->header_size);

    TRY(below_open(body, &work->file));
    int result = save_end(&work->save, each_run(work))
                     ?: below_truncate(&work->file, MAX(state->size, 0))
                     ?: last_writer_set(body, state->writer)
                     ?: header.size ? below_xattr_set(body, KEY_HEADER, header, SETXATTR4_EITHER)
                                    : below_xattr_remove(body, KEY_HEADER);

    if (result == 0 || result == -ENODATA)
        result = below_sync_on_ceph(body, &work->file);
    below_close(&work->file);
    return result;
}

static int revert_body(const struct revert *revert, struct past *past, struct handle *directory,
                       const char *name)
{
    AUTO(handle_release) struct handle *body = NULL;
    struct rewrite work = {past, .save.pass = &revert->pass};
    const int is_changed = past_state(past, &work.state);

    if (is_changed <= 0)
        return is_changed;
    WITH_GATE(journal_gate(journal_current()));

    TRY(past_live_body(past, &body));
    work.subject = (struct subject){past->live, .body = body};
    TRY(save_end(&work.save, save_present(&work, directory, name)));
    if (!body) {
        TRY(below_create(past->live, DIRECTORY_BODY_NAME, S_IRWXU, NULL, FSAL_O_RDWR, &body));
        TRY(reserved_mark(past->live, DIRECTORY_BODY_NAME, body));
    }
    TRY(below_set_owner(body, work.state.owner, work.state.group));
    TRY(modes_set(body, past->is_directory, past->is_directory ? past->live : NULL,
                  work.state.mode));
    TRY(write_body(&work, body));
    handle_invalidate(body, FSAL_UP_INVALIDATE_ATTRS);
    return below_sync_on_ceph(past->live, NULL);
}

static int revert_name(struct revert *revert, struct past *directory, const char *name)
{
    AUTO(handle_release) struct handle *present = NULL;
    SCOPED(past_clear) struct past wanted = {0};
    const int result = past_lookup(directory, name, &wanted, &present);

    if (result == -ENOENT)
        return present ? evict(revert, directory->live, name, present, false) : 0;
    TRY(result);
    if (!handle_same(present, wanted.live)) {
        TRY(present ? evict(revert, directory->live, name, present, true) : 0);
        TRY(bring(revert, &wanted, directory->live, name));
    }
    if (!wanted.is_directory)
        return revert_body(revert, &wanted, directory->live, name);
    push(&revert->unvisited, wanted.live, "");
    return 0;
}

static int push_saved_names(struct revert *revert, struct past *directory)
{
    SCOPED(history_use_end) struct history_use use = {0};
    char name[256] = "";
    int found;

    TRY(past_identify(directory));
    TRY(history_use(directory->history, false, &use));
    while ((found =
                catalog_next_name(use.catalog, directory->id, revert->number, INT64_MAX, name)) > 0)
        if (names_check_absent(directory->live, name) == 0)
            push(&revert->names, directory->live, name);
    return found;
}

static int revert_directory(struct revert *revert, struct handle *live)
{
    struct past directory = {revert->pass.history, revert->number, true, .live = live};

    TRY(revert_body(revert, &directory, NULL, NULL));
    TRY(below_list(live, push_name, &revert->names));
    TRY(push_saved_names(revert, &directory));
    while (revert->names) {
        AUTO(item_free) struct item *item = pop(&revert->names);

        TRY(export_current()->is_ending ? -ECANCELED : revert_name(revert, &directory, item->name));
    }
    handle_invalidate(live, FSAL_UP_INVALIDATE_CACHE);
    return 0;
}

/* A directory stays on the list, below what it holds, until that has gone. */
static int remove_unwanted(struct revert *revert)
{
    AUTO(handle_release) struct handle *entry = NULL;
    struct item *item = revert->unwanted;

    TRY(below_lookup_if_present(item->directory, item->name, &entry));
    if (handle_is_directory(entry) && !item->is_entered) {
        item->is_entered = true;
        return below_list(entry, push_name, &revert->unwanted);
    }
    TRY(entry ? remove_entry(revert, item->directory, item->name, entry) : 0);
    item_free(pop(&revert->unwanted));
    return 0;
}

static int push_if_in_the_way(struct handle *directory, const char *name, struct handle *entry,
                              void *argument)
{
    struct revert *revert = argument;
    struct past_note note;
    struct facts facts;

    if (handle_is_directory(entry))
        return 0;
    if ((note_read(entry, &note) == 0 && note.born >= revert->pass.latest) ||
        (below_facts(entry, &facts) == 0 && facts.links > KEPT_SPARE_LINKS))
        return push_name(directory, name, entry, &revert->unwanted);
    return 0;
}

static int remove_all_unwanted(struct revert *revert)
{
    while (revert->unwanted)
        TRY(export_current()->is_ending ? -ECANCELED : remove_unwanted(revert));
    return 0;
}

int revert_tree(struct history *history, int64_t number)
{
    AUTO(handle_release) struct handle *home = NULL;
    SCOPED(revert_clear)
    struct revert revert = {{history, .latest = history_facts(history).latest}, .number = number};

    TRY(history_open_home(history, &home));
    /*
     * Files that no snapshot has go first, since they may be what has filled the disk. So do all
     * names of a file that has many, since it may have no room for the snapshot's beside them.
     */
    TRY(walk_volume(home, push_if_in_the_way, &revert));
    TRY(remove_all_unwanted(&revert));
    TRY(journal_checkpoint(journal_current()));
    push(&revert.unvisited, home, "");
    while (revert.unvisited) {
        AUTO(item_free) struct item *item = pop(&revert.unvisited);

        TRY(revert_directory(&revert, item->directory));
    }
    return remove_all_unwanted(&revert);
}

#include "ganesha-fsal/snapshot/save_names.h"

#include "common/text.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/snapshot/note.h"
#include "ganesha-fsal/snapshot/successors.h"
#include "ganesha-fsal/usage/walk.h"

#define OBJECT_ROW_BYTES "256"
#define NAME_ROW_BYTES "160"

/* A name in a directory that has an id. */
struct spot {
    int64_t directory;
    const char *name;
};

static int note_entry(struct save *save, struct subject *directory, const char *name,
                      struct subject *entry)
{
    const int has_directory = save_is_needed(save, directory);
    const int has_entry = has_directory > 0 && entry ? save_is_needed(save, entry) : 0;

    if (has_directory <= 0 || has_entry < 0)
        return MIN(has_directory, has_entry);
    TRY(save_identify(save, directory));
    TRY(has_entry ? save_identify(save, entry) : 0);
    const struct past_note note = has_entry ? entry->note : (struct past_note){0};

    return database_run(
        save->use.catalog,
        "INSERT INTO names SELECT ?1, ?2, ?3, ?4, " NAME_ROW_BYTES ", ?5, ?6, ?7 WHERE NOT EXISTS"
        " (SELECT 1 FROM names WHERE directory = ?1 AND name = ?2 AND until >= ?3)",
        VALUES(value_number(directory->note.id), value_text(name), value_number(save->latest),
               value_number(directory->note.born), value_number(note.id), value_number(note.born),
               value_number(has_entry && handle_is_directory(entry->object))));
}

static int noted_handle(const struct save *save, struct handle *object, struct noted_handle *out)
{
    struct wire_handle wire;

    TRY(below_wire(object, &wire));
    return noted_handle_of(save->pass->history, wire_span(&wire), out);
}

/* A directory's row outlasts it, whenever it was born, since what lay in it answers to its mode. */
static int note_object(struct save *save, struct subject *subject, struct spot now,
                       struct spot next)
{
    struct noted_handle handle;
    struct facts facts;

    TRY(save_identify(save, subject));
    TRY(noted_handle(save, subject->object, &handle));
    TRY(below_facts(subject->object, &facts));
    return database_run(
        save->use.catalog,
        "INSERT INTO objects VALUES (?1, ?2, ?3, " OBJECT_ROW_BYTES ", ?4, ?5, ?6, ?7, ?8, ?9, ?10,"
        " ?11, ?12) ON CONFLICT DO UPDATE SET (until, bytes, touched, handle, mode, owner, grp,"
        " parent, name, next_parent, next_name) = (?2, " OBJECT_ROW_BYTES
        ", ?4, ?5, ?6, ?7, ?8, ?9,"
        " ?10, ?11, ?12)",
        VALUES(value_number(subject->note.id), value_number(save->latest),
               value_number(handle_is_directory(subject->object) ? -1 : subject->note.born),
               value_number(save->last_number), value_blob(handle.bytes, handle.size),
               value_number(facts.mode), value_number(facts.owner), value_number(facts.group),
               value_number(now.directory), value_text(now.name), value_number(next.directory),
               value_text(next.name)));
}

/* Returns 1 if the way to it has been noted since the last snapshot was taken. */
static int is_touched(const struct save *save, const struct subject *directory)
{
    struct noted_handle handle;
    int64_t unused;

    TRY(noted_handle(save, directory->object, &handle));
    return database_number(save->use.catalog,
                           "SELECT 1 FROM objects WHERE id = ?1 AND touched = ?2 AND handle = ?3",
                           VALUES(value_number(directory->note.id), value_number(save->last_number),
                                  value_blob(handle.bytes, handle.size)),
                           &unused);
}

/* Gives a reference, or NULL for a volume's own directory. */
static int find_parent(const struct save *save, struct handle *directory, struct handle **out,
                       char name[256])
{
    AUTO(handle_release) struct handle *parent = NULL;
    struct wire_handle wire;

    for (const struct name_edit *edit = save->names; edit < save->names + save->name_count;
         edit++) {
        if (edit->after && edit->after->is_made && handle_same(edit->after->object, directory)) {
            *out = handle_hold(edit->directory->object);
            return text_format(name, 256, "%s", edit->name);
        }
    }
    TRY(below_lookup(directory, "..", NULL, &parent));
    if (!handle_is_export_root(parent)) {
        TRY(note_find_name(directory, parent, name));
        *out = TAKE(parent);
        return 0;
    }
    const struct history_facts facts = history_facts(save->pass->history);

    TRY(below_wire(directory, &wire));
    if (span_equal(wire_span(&wire), wire_span(&facts.home)))
        return 0;
    LogWarn(COMPONENT_FSAL,
            "inode %" PRIu64 " is a second copy of a volume that has snapshots, and takes no "
            "writes; move one of them out of the export, or name this one to `rtnfs server quota`",
            directory->base.fileid);
    return -EROFS;
}

/*
 * Whoever moves a directory has noted the ways to both its places before that. So this meets none
 * that is on the move, although it holds no lock on those above the first.
 */
int save_way_to_directory(struct save *save, struct subject *directory)
{
    AUTO(handle_release) struct handle *held = NULL;

    TRY(save_identify(save, directory));
    for (struct subject at = *directory;;) {
        AUTO(handle_release) struct handle *parent = NULL;
        const int is_done = is_touched(save, &at);
        char name[256] = "";

        if (is_done)
            return MIN(is_done, 0);
        TRY(find_parent(save, at.object, &parent, name));
        struct subject above = {.object = parent};

        TRY(parent ? save_identify(save, &above) : 0);
        TRY(note_object(save, &at, (struct spot){above.note.id, name}, (struct spot){0}));
        if (!parent)
            return 0;
        TRY(note_entry(save, &above, name, &at));
        at = above;
        handle_release(held);
        held = TAKE(parent);
    }
}

int save_way_to_file(struct save *save, struct subject *file, struct handle *directory,
                     const char *name)
{
    struct subject parent = {.object = directory};

    if (!directory)
        return database_run(
            save->use.catalog,
            "UPDATE snapshots SET is_partial = 1 WHERE number = ?1 AND NOT is_partial",
            VALUES(value_number(save->latest)));
    TRY(save_way_to_directory(save, &parent));
    return note_entry(save, &parent, name, file);
}

int save_weigh_kept(struct save *save, struct subject *file, int64_t bytes)
{
    return database_run(save->use.catalog,
                        "UPDATE objects SET bytes = ?2 + " OBJECT_ROW_BYTES
                        " WHERE id = ?1 AND bytes < ?2 + " OBJECT_ROW_BYTES,
                        VALUES(value_number(file->note.id), value_number(bytes)));
}

const struct name_edit *save_find_gain(const struct save *save, const struct subject *subject,
                                       int *names_gained)
{
    const struct name_edit *found = NULL;

    for (const struct name_edit *edit = save->names; edit < save->names + save->name_count;
         edit++) {
        *names_gained += (edit->after == subject) - (edit->before == subject);
        found = edit->after == subject ? edit : found;
    }
    return found;
}

/* One link keeps it, with no copy. It counts for nothing while the live volume has it too. */
static int keep_file(struct save *save, struct subject *file, int names_gained)
{
    struct facts facts;
    uint32_t names;
    int64_t bytes;

    TRY(walk_charge_of(file->object, &facts, &bytes));
    TRY(save_state(save, file, (int64_t)facts.size));
    TRY(kept_count_names(save->pass->history->key.id, file->object, &names));
    AUTO(handle_release) struct handle *folder = NULL;

    TRY(history_open_folder(save->pass->history, KEPT_NAME, true, &folder));
    TRY(kept_link(file->object, folder, snapshot_spell(file->note.id).text));
    save->has_noted = true;
    return (int64_t)names + names_gained > 0 ? 0 : save_weigh_kept(save, file, bytes);
}

static int note_loss(struct save *save, const struct name_edit *loss)
{
    struct subject *subject = loss->before;
    const bool is_directory = handle_is_directory(subject->object);
    int names_gained = 0;
    const struct name_edit *gain = save_find_gain(save, subject, &names_gained);
    int is_needed = save_is_needed(save, subject);

    if (is_needed > 0 && is_directory && !gain)
        TRY(save_whole(save, subject));
    /* A new directory too may hold, or have held, what is older. */
    if (is_needed >= 0 && is_directory && save->pass->latest) {
        TRY(save_begin(save));
        TRY(note_read(subject->object, &subject->note));
        is_needed = save->latest && (gain || subject->note.id);
    }
    if (is_needed <= 0)
        return is_needed;
    TRY(save_way_to_directory(save, loss->directory));
    TRY(gain ? save_way_to_directory(save, gain->directory) : 0);
    TRY(note_object(save, subject, (struct spot){loss->directory->note.id, loss->name},
                    gain ? (struct spot){gain->directory->note.id, gain->name} : (struct spot){0}));
    return is_directory || names_gained >= 0 ? 0 : keep_file(save, subject, names_gained);
}

/* A name that comes and goes with new objects needs no row: their notes tell when they were born.
 */
static int note_change(struct save *save, const struct name_edit *edit)
{
    const int loses_old = edit->before ? save_is_needed(save, edit->before) : 0;
    const int gains_old = edit->after ? save_is_needed(save, edit->after) : 0;

    if (loses_old < 0 || gains_old < 0 || !(loses_old || gains_old))
        return MIN(MIN(loses_old, gains_old), 0);
    return note_entry(save, edit->directory, edit->name, edit->before);
}

int save_names(struct save *save)
{
    const struct name_edit *end = save->names + save->name_count;

    /* First, since the way to a directory that is being made leads through a name to come. */
    for (const struct name_edit *edit = save->names; edit < end; edit++)
        TRY(note_change(save, edit));
    for (const struct name_edit *edit = save->names; edit < end; edit++) {
        TRY(edit->before ? note_loss(save, edit) : 0);
        if (edit->after && handle_is_directory(edit->after->object) &&
            (save->pass->latest || save->pass->has_schedule))
            note_directory_name(edit->after->object, edit->name);
    }
    return successors_save(save);
}

/* Its row gets a directory's new handle, and stops counting a file that the live volume has again.
 */
int save_return(struct save *save, const struct name_edit *edit)
{
    TRY(save_begin(save));
    TRY(note_entry(save, edit->directory, edit->name, NULL));
    TRY(save_way_to_directory(save, edit->directory));
    return note_object(save, edit->after, (struct spot){edit->directory->note.id, edit->name},
                       (struct spot){0});
}

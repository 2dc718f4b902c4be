/*
 * Keeps the order of apply.c: headers, the name, bodies and modes. So a crash in here leaves one of
 * the states that a crash there could, and the next recovery reads it in the same way.
 */
#include "ganesha-fsal/journal/replay.h"

#include "ganesha-fsal/batch/moves.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/transaction/create.h"
#include "ganesha-fsal/usage/dir_size.h"

struct scene {
    const struct recovery *recovery;
    const struct redo *redo;
    struct located *objects;
};

static void scene_close(struct scene *scene)
{
    for (unsigned i = 0; i < scene->redo->object_count; i++)
        located_release(&scene->objects[i]);
    gsh_free(scene->objects);
}

/* It was logged behind a predecessor that was then refused. */
static bool is_orphan(const struct scene *scene)
{
    for (unsigned i = 0; i < scene->redo->object_count; i++) {
        const struct located *object = &scene->objects[i];

        if (object->body && object->stored_generation < object->header.generation &&
            !object->stored_is_old)
            return true;
    }
    return false;
}

/*
 * A later transaction has begun on one of its objects, so this one's names have been changed. A
 * batch destroys nothing before that, so there an old object that has gone says the same.
 */
static bool is_passed(const struct scene *scene)
{
    for (unsigned i = 0; i < scene->redo->object_count; i++) {
        const struct located *object = &scene->objects[i];

        if (object->stored_generation > object->header.generation ||
            (scene->redo->kind == NAME_BATCH && scene->redo->objects[i].old_header.size &&
             !object->body))
            return true;
    }
    return false;
}

/* A power cut can keep the record, and lose a note that its charge rests on. */
static int redo_notes(const struct scene *scene)
{
    for (unsigned i = 0; i < scene->redo->object_count; i++) {
        const struct located *object = &scene->objects[i];

        if (object->body && object->stored_generation <= object->header.generation)
            TRY(dir_size_note(object->body, scene->redo->objects[i].dir_size));
    }
    return 0;
}

static int set_headers(const struct scene *scene, bool back)
{
    for (unsigned i = 0; i < scene->redo->object_count; i++) {
        const struct redo_object *logged = &scene->redo->objects[i];
        const struct located *object = &scene->objects[i];

        if (!object->body || !logged->old_header.size || !(back || object->stored_is_old))
            continue;
        TRY(below_xattr_set(object->body, KEY_HEADER, back ? logged->old_header : logged->header,
                            SETXATTR4_REPLACE));
        TRY(below_sync_on_ceph(object->body, NULL));
    }
    return 0;
}

static int redo_creation(const struct scene *scene, struct handle *to)
{
    AUTO(handle_release) struct handle *temp = NULL;
    const struct redo *redo = scene->redo;
    struct handle *temp_dir = temp_dir_current();

    /* Its header is set last, so an object that can be found is whole. */
    if (!scene->objects[redo->subject].body)
        return -ENOENT;
    TRY(below_lookup_if_present(temp_dir, redo->from_name, &temp));
    if (!temp)
        return 0;
    TRY(names_check_absent(to, redo->to_name));
    return below_rename(temp, temp_dir, redo->from_name, to, redo->to_name);
}

static int redo_link(const struct scene *scene, struct handle *to)
{
    AUTO(handle_release) struct handle *found = NULL;
    const struct name_change change = {
        .kind = NAME_LINK,
        .to.object = to,
        .to_name = scene->redo->to_name,
        .subject.object = scene->objects[scene->redo->subject].body,
    };

    if (!change.subject.object)
        return -ENOENT;
    TRY(below_lookup_if_present(to, change.to_name, &found));
    return handle_same(found, change.subject.object) ? 0 : names_apply(&change);
}

/* It has happened if the old name has gone. */
static int redo_loss(const struct redo *redo, struct handle *from, struct handle *to)
{
    AUTO(handle_release) struct handle *loser = NULL;
    AUTO(handle_release) struct handle *replaced = NULL;

    TRY(below_lookup_if_present(from, redo->from_name, &loser));
    if (loser && to)
        TRY(below_lookup_if_present(to, redo->to_name, &replaced));

    const struct name_change change = {
        .kind = redo->kind,
        .from.object = from,
        .from_name = redo->from_name,
        .to.object = to,
        .to_name = redo->to_name,
        .subject.object = to ? loser : NULL,
        .victim.object = to ? replaced : loser,
    };
    TRY(names_recover_parked(to ? to : from, change.victim.object));
    return loser ? names_apply(&change) : 0;
}

static int redo_moves(const struct scene *scene, int (*make)(const struct moves *))
{
    struct handle *objects[BATCH_OBJECTS_MAX];

    for (unsigned i = 0; i < scene->redo->object_count; i++) {
        const struct located *object = &scene->objects[i];

        objects[i] = scene->redo->objects[i].directory.size ? object->directory : object->body;
    }
    return make(&(struct moves){scene->redo, objects, true});
}

/* Nothing later has touched these directories, so their names tell whether it has happened. */
static int redo_name(const struct scene *scene)
{
    const struct redo *redo = scene->redo;

    if (redo->kind == NAME_BATCH)
        return redo_moves(scene, moves_make);
    struct handle *from = redo->from == REDO_NOBODY ? NULL : scene->objects[redo->from].directory;
    struct handle *to = redo->to == REDO_NOBODY ? NULL : scene->objects[redo->to].directory;

    /* A directory that has gone was removed later. */
    if (redo->kind == NAME_NONE || (redo->from != REDO_NOBODY && !from) ||
        (redo->to != REDO_NOBODY && !to))
        return 0;
    if (name_change_creates(redo->kind))
        return redo_creation(scene, to ? to : scene->recovery->root);
    return redo->kind == NAME_LINK ? redo_link(scene, to) : redo_loss(redo, from, to);
}

/* Whether the first attempt must have failed too, so that nobody was told of a success. */
static bool is_refusal(const struct scene *scene, int result)
{
    static const int errors[] = {EEXIST, EINVAL,  EISDIR,    EMLINK, ENAMETOOLONG,
                                 ENOENT, ENOTDIR, ENOTEMPTY, EXDEV};

    for (size_t i = 0; i < COUNT_OF(errors); i++)
        if (result == -errors[i])
            return true;
    /* Other xattrs have left the header no room. */
    return result == -ENOSPC && !disk_is_nearly_full(scene->recovery->disk);
}

static int redo_body(const struct redo_object *logged, const struct located *object,
                     uint64_t dead_from)
{
    SCOPED(below_close) struct below_file file = {0};
    struct facts facts;

    /* This transaction may have removed it. */
    int result = below_facts(object->body, &facts);
    if (result == -ESTALE || (result == 0 && !facts.links))
        return 0;
    TRY(result);

    const uint64_t allowed = body_bytes_allowed(&object->header);
    const bool cuts = facts.size > allowed && dead_from == UINT64_MAX;
    if (logged->edit_count || cuts)
        TRY(below_open(object->body, &file));
    TRY(edits_redo(logged->edits, logged->edit_count, dead_from, &file));
    if (cuts)
        TRY(below_truncate(&file, allowed));
    if (logged->sets_mode)
        TRY(modes_set(object->body, logged->directory.size != 0, object->directory, logged->mode));
    return below_sync_on_ceph(object->body, &file);
}

int replay(const struct recovery *recovery, const struct locator *locator, const struct redo *redo,
           const uint64_t *dead_from)
{
    SCOPED(scene_close)
    struct scene scene = {recovery, redo, gsh_calloc(redo->object_count, sizeof *scene.objects)};

    for (unsigned i = 0; i < redo->object_count; i++)
        TRY(locator_locate(locator, &redo->objects[i], &scene.objects[i]));
    if (is_orphan(&scene))
        return 0;

    const bool passed = is_passed(&scene);
    int result = redo_notes(&scene) ?: set_headers(&scene, false);
    if (result == 0 && !passed)
        result = redo_name(&scene);
    if (!passed && is_refusal(&scene, result))
        return redo_moves(&scene, moves_undo) ?: set_headers(&scene, true);
    TRY(result);

    for (unsigned i = 0; i < redo->object_count; i++) {
        const struct located *object = &scene.objects[i];

        /* One that is ahead of the whole log, whose tail was lost, would only be spoiled. */
        if (object->body && object->stored_generation <= object->known->logged_generation)
            TRY(redo_body(&redo->objects[i], object, dead_from[i]));
    }
    return 1;
}

#include "client-module/volume/behind/redo.h"

#include "client-module/store/update_queue.h"
#include "client-module/volume/ledger_check.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/operations.h"
#include "common/log.h"

#include <stdio.h>
#include <sys/param.h>
#include <time.h>

void redo_report(struct redo *redo, enum conflict_kind kind, struct span path, const char *kept_as)
{
    struct conflict conflict = {kind, .time = time(NULL)};

    if (offline_is_on()) /* delivery will find out for itself */
        return;
    (void)snprintf(conflict.path, sizeof conflict.path, "%.*s", (int)path.size, path.data);
    (void)snprintf(conflict.kept_as, sizeof conflict.kept_as, "%s", kept_as);
    const int result = conflicts_add(redo->spool->folder, redo->volume->keyring, &conflict);

    if (result < 0)
        log_about(LOG_LEVEL_ERROR, (struct log_subject){NULL, conflict.path, "a file"},
                  "has a conflict that cannot be listed: %s; check the spool's disk",
                  strerror(-result));
    redo->outcome->conflicts++;
}

/* Nobody must be told of a file that the server will refuse. */
static int report_both(struct redo *redo, const struct found *to)
{
    TRY(volume_access(&redo->volume->store, &to->directory->base, W_OK | X_OK));
    redo_report(redo, CONFLICT_KEPT_BOTH, span_of_text(redo->operation->to.path), to->other_name);
    return 0;
}

/* For an operation that is dropped. */
static int report_undone(struct redo *redo, enum conflict_kind kind)
{
    redo_report(redo, kind, span_of_text(redo->operation->from.path), "");
    return 0;
}

/* Lets the next update touch these files, either of which may be NULL. */
static void allow(struct redo *redo, bool completes, const struct occupant *first,
                  const struct occupant *second)
{
    const struct occupant *occupants[] = {first, second};
    struct replay *replay = redo->volume->replay;

    if (!replay)
        return;
    replay->serial = completes ? redo->serial : 0;
    replay->checked_count = 0;
    for (size_t i = 0; i < COUNT_OF(occupants); i++) {
        if (!occupants[i] || !occupants[i]->object)
            continue;
        replay->checked[replay->checked_count].object = occupants[i]->object;
        replay->checked[replay->checked_count++].generation = occupants[i]->version->generation;
    }
}

static int make(struct redo *redo, struct object *directory, const char *name,
                const struct store_new *what, struct occupant *out)
{
    struct store_found made;

    TRY(volume_make(&redo->volume->store, &directory->base, name, what, &made));
    *out = (struct occupant){object_of(made.object),
                             object_version(object_of(made.object), INT64_MIN)};
    return out->version ? 0 : REPLAY_OVERTAKEN;
}

/* A server that was restored can lack an object whose later states this machine has seen. */
static int choose_id(const struct redo *redo, const uint8_t *wanted, uint8_t out[OBJECT_ID_BYTES])
{
    uint64_t generation;

    TRY(volume_recall(redo->volume, wanted, &generation));
    if (generation)
        copy_id_of(redo, wanted, out);
    else
        memcpy(out, wanted, OBJECT_ID_BYTES);
    return 0;
}

/* Two directories of one name serve as one, unless that would show this one's files to more people.
 */
static bool can_stand_in(const struct redo *redo, const struct occupant *other)
{
    const mode_t mode = redo->operation->to.mode;

    return S_ISDIR(mode) && other->object && other->object->is_directory &&
           !(other->version->meta.stat.st_mode & ~mode & (S_IRWXG | S_IRWXO)) &&
           volume_access(&redo->volume->store, &other->object->base, W_OK | X_OK) == 0;
}

static int redo_make(struct redo *redo, struct found *to)
{
    const struct operation *operation = redo->operation;
    AUTO_FREE char *target = strndup((const char *)operation->target.data, operation->target.size);
    uint8_t id[OBJECT_ID_BYTES];
    const struct store_new what = {operation->to.mode & S_IFMT, operation->rdev, target,
                                   operation->write.change, .id = id};

    if (!target)
        return -ENOMEM;
    TRY(find_spot(redo, &operation->to, true, to));
    if (to->own || (!to->at_other_name.object && can_stand_in(redo, &to->at_name)))
        return 0;
    if (!to->directory || (to->at_name.object && to->at_other_name.object))
        return -EEXIST;
    TRY(choose_id(redo, operation->to.id, id));
    allow(redo, true, NULL, NULL);
    if (!to->at_name.object)
        return make(redo, to->directory, to->name, &what, &to->at_name);
    TRY(report_both(redo, to));
    return make(redo, to->directory, to->other_name, &what, &to->at_other_name);
}

static int write_to(struct redo *redo, struct occupant *file, struct store_write write,
                    bool completes)
{
    write.object = &file->object->base;
    allow(redo, completes, file, NULL);
    TRY(update_queue_write_now(&redo->volume->store, &write));
    version_release(file->version);
    file->version = object_version(file->object, INT64_MIN);
    return file->version ? 0 : REPLAY_OVERTAKEN;
}

/* What the other client has left of the bytes that this machine's changes were made among. */
static int copy_bytes(struct redo *redo, const struct occupant *from, struct occupant *to,
                      uint64_t size)
{
    AUTO_FREE uint8_t *bytes = malloc(STORE_IO_BYTES_MAX);
    size_t got;

    if (!bytes)
        return -ENOMEM;
    for (uint64_t at = 0; at < size; at += STORE_IO_BYTES_MAX) {
        const int result = volume_read(&redo->volume->store, &from->object->base, at,
                                       STORE_IO_BYTES_MAX, bytes, &got);

        if (store_is_denial(result) || result == STORE_DAMAGED || result == -ESTALE)
            continue;
        TRY(result);
        if (!got)
            break;
        const struct store_extent extent = {at, .data = span_of(bytes, MIN(got, size - at))};

        if (!bytes_are_zero(extent.data.data, extent.data.size))
            TRY(write_to(redo, to, (struct store_write){.extent_count = 1, .extents = {extent}},
                         false));
    }
    return 0;
}

static int check_unused(const struct redo *redo, const uint8_t *copy_id)
{
    AUTO(object_release) struct object *known = object_find(redo->volume, copy_id);
    uint64_t generation;

    TRY(volume_recall(redo->volume, copy_id, &generation));
    return known || generation ? -EEXIST : 0;
}

static int choose_copy_id(const struct redo *redo, uint8_t out[OBJECT_ID_BYTES])
{
    copy_id_of(redo, redo->operation->to.id, out);
    const int result = check_unused(redo, out);

    return result == -EEXIST
               ? second_copy_id_of(redo, &redo->operation->to, out) ?: check_unused(redo, out)
               : result;
}

/* It is open to nobody to whom either version is closed, by its mode, its rules or its place. */
static int begin_copy(struct redo *redo, struct found *to, const uint8_t *id)
{
    const struct spot *spot = &redo->operation->to;
    const struct occupant *original = to->own;
    const struct stat *like = original && original->version ? &original->version->meta.stat : NULL;
    bool is_guarded = false;
    struct store_new what = {S_IFREG, .id = id,
                             .initial = store_change_now(STORE_ATIME | STORE_MTIME | STORE_CTIME |
                                                         STORE_MODE | STORE_UID | STORE_GID)};

    if (like)
        TRY(guard_ask(original->object, &is_guarded));
    what.initial.mtime = COPY_UNFINISHED;
    what.initial.mode = spot->mode & ACCESSPERMS & (like ? like->st_mode | S_IRWXU : ACCESSPERMS);
    if (is_guarded || original == &to->by_handle || (like && original->version->has_sealed_ranges))
        what.initial.mode &= S_IRWXU;
    what.initial.uid = like ? like->st_uid : geteuid();
    what.initial.gid = like ? like->st_gid : getegid();
    allow(redo, false, NULL, NULL);
    return make(redo, to->directory, to->other_name, &what, &to->at_other_name);
}

static int make_copy(struct redo *redo, struct found *to)
{
    const struct spot *spot = &redo->operation->to;
    const struct store_change *change = &redo->operation->write.change;
    const struct occupant *original = to->own;
    struct lease_name name = {.number = 0};
    uint8_t id[OBJECT_ID_BYTES];

    if (to->at_other_name.object && !is_copy(redo, spot, &to->at_other_name))
        return -EEXIST;
    TRY(to->at_other_name.object ? 0 : choose_copy_id(redo, id));
    TRY(report_both(redo, to));
    if (!to->at_other_name.object)
        TRY(begin_copy(redo, to, id));
    to->own = &to->at_other_name;
    memcpy(name.id, spot->id, OBJECT_ID_BYTES);
    lease_list_add(&redo->outcome->copied, &name);
    if (original)
        TRY(copy_bytes(redo, original, &to->at_other_name,
                       change->fields & STORE_SIZE ? MIN(change->size, spot->size) : spot->size));
    return write_to(redo, &to->at_other_name,
                    (struct store_write){.change = store_change_now(STORE_MTIME)}, false);
}

/* For a directory that is being shut, and whose name another has. Its later files must not be open.
 */
static int shut_stand_in(struct redo *redo, struct found *to)
{
    const struct occupant *other = &to->at_name;
    const struct store_change *wanted = &redo->operation->write.change;

    if (!S_ISDIR(redo->operation->to.mode) || !(wanted->fields & STORE_MODE) || !other->object ||
        !other->object->is_directory)
        return 0;
    const mode_t mode = other->version->meta.stat.st_mode & ALLPERMS;
    struct store_change change = store_change_now(STORE_CTIME | STORE_MODE);

    change.mode = mode & (wanted->mode | ~(mode_t)(S_IRWXG | S_IRWXO));
    if (change.mode == mode || to->at_other_name.object)
        return 0;
    allow(redo, true, NULL, NULL);
    if (other->object->mine)
        return volume_change(&redo->volume->store, &other->object->base, &change);
    struct store_new own = {S_IFDIR,
                            .initial = store_change_now(STORE_ATIME | STORE_MTIME | STORE_CTIME |
                                                        STORE_MODE | STORE_UID | STORE_GID)};

    own.initial.mode = wanted->mode;
    own.initial.uid = geteuid();
    own.initial.gid = getegid();
    TRY(report_both(redo, to));
    return make(redo, to->directory, to->other_name, &own, &to->at_other_name);
}

/* Attributes go to the file however it has changed, and an append to its end. */
static int redo_contents(struct redo *redo, struct found *to)
{
    const struct operation *operation = redo->operation;
    const struct store_write *write = &operation->write;
    const bool has_bytes = write->extent_count || (write->change.fields & STORE_SIZE);

    TRY(find_spot(redo, &operation->to, false, to));
    if (S_ISREG(operation->to.mode) && (!to->own || to->is_changed))
        TRY(find_copy(redo, &operation->to, to));
    if (has_bytes && (!to->own || (to->is_changed && !write->append))) {
        found_clear(to);
        *to = (struct found){0};
        TRY(find_spot(redo, &operation->to, true, to));
        if (!to->directory || !S_ISREG(operation->to.mode))
            return -EEXIST;
        if (!to->own || to->is_changed)
            TRY(make_copy(redo, to));
    }
    if (!to->own)
        return shut_stand_in(redo, to);
    const mode_t present = to->own->version->meta.stat.st_mode;
    struct store_write again = *write;

    /* What has been closed since stays so. */
    if (operation->to.mode & ~present & (S_IRWXG | S_IRWXO))
        again.change.mode &= present | ~(mode_t)(S_IRWXG | S_IRWXO);
    if (operation->kind == OPERATION_WRITE)
        return write_to(redo, (struct occupant *)to->own, again, true);
    allow(redo, true, to->own, NULL);
    const int result = volume_change(&redo->volume->store, &to->own->object->base, &again.change);

    return result == -ENODATA ? 0 : result; /* an xattr that has gone already */
}

/* What was written lives on under the file's other names here, but on the server only in this copy.
 */
static bool is_last_of_copy(const struct redo *redo, const struct spot *spot,
                            const struct occupant *own)
{
    return own && spot->has_other_names && is_copy(redo, spot, own) &&
           own->version->meta.stat.st_nlink == 1;
}

static int redo_remove(struct redo *redo, struct found *from)
{
    const struct spot *spot = &redo->operation->from;

    TRY(find_spot(redo, spot, false, from));
    const char *name = found_own_name(from);
    int result = -ENOTEMPTY;

    if (!name && !from->at_name.object && !from->is_changed)
        return 0;
    allow(redo, true, from->own, NULL);
    if (name && !from->is_changed && !is_last_of_copy(redo, spot, from->own))
        result =
            volume_remove(&redo->volume->store, &from->directory->base, name, S_ISDIR(spot->mode));
    return result == -ENOTEMPTY ? report_undone(redo, CONFLICT_NOT_REMOVED) : result;
}

/* The name for what goes to this spot. *replaced is what has it now, which may be nothing. */
static const char *choose_name(const struct redo *redo, const struct found *to,
                               const struct occupant **replaced)
{
    const bool is_kept = !to->own || to->is_changed ||
                         is_last_of_copy(redo, &redo->operation->to, to->own) ||
                         (to->own->object->is_directory && to->own->version->meta.stat.st_size);

    *replaced = is_kept || !found_own_name(to) ? NULL : to->own;
    if (*replaced)
        return found_own_name(to);
    return to->at_name.object ? to->other_name : to->name;
}

static int give_name(struct redo *redo, const struct found *from, const struct found *to,
                     const char *name, const struct occupant *replaced)
{
    struct store *store = &redo->volume->store;

    allow(redo, true, from->own, replaced);
    if (redo->operation->kind == OPERATION_LINK)
        return volume_link(store, &from->own->object->base, &to->directory->base, name);
    return volume_rename(store, &from->directory->base, found_own_name(from), &to->directory->base,
                         name, replaced);
}

static int redo_naming(struct redo *redo, struct found *from, struct found *to)
{
    const struct operation *operation = redo->operation;
    const struct occupant *replaced;

    TRY(find_spot(redo, &operation->from, false, from));
    if (!from->own ||
        (operation->kind == OPERATION_RENAME && (!found_own_name(from) || from->is_changed)))
        return report_undone(redo, CONFLICT_NOT_MOVED);
    TRY(find_spot(redo, &operation->to, true, to));
    if (!to->directory)
        return -EEXIST;
    if (to->at_name.object == from->own->object)
        return 0;
    const char *name = choose_name(redo, to, &replaced);

    if (name != to->name && !replaced)
        TRY(report_both(redo, to));
    const int result = give_name(redo, from, to, name, replaced);

    /* Another client has put its new parent inside it. */
    if (result == -EINVAL && redo->volume->replay && !redo->volume->replay->runs_behind)
        return report_undone(redo, CONFLICT_NOT_MOVED);
    return result;
}

int redo_operation(struct redo *redo)
{
    SCOPED(found_clear) struct found from = {0};
    SCOPED(found_clear) struct found to = {0};

    allow(redo, false, NULL, NULL);
    switch (redo->operation->kind) {
    case OPERATION_MAKE:
        return redo_make(redo, &to);
    case OPERATION_WRITE:
    case OPERATION_CHANGE:
        return redo_contents(redo, &to);
    case OPERATION_REMOVE:
        return redo_remove(redo, &from);
    default:
        return redo_naming(redo, &from, &to);
    }
}

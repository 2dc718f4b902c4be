#include "client-module/volume/behind/redo.h"

#include "client-module/source/server.h"
#include "client-module/volume/behind/spots.h"
#include "client-module/volume/cached/supply.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/operations.h"
#include "client-module/volume/read/fetch.h"
#include "common/clock.h"
#include "format/digest.h"

#include <stdio.h>
#include <sys/param.h>

enum {
    EXTENSION_BYTES_MAX = 16
};

void copy_id_of(const struct redo *redo, const uint8_t *id, uint8_t out[OBJECT_ID_BYTES])
{
    for (size_t i = 0; i < OBJECT_ID_BYTES; i++)
        out[i] = id[i] ^ redo->spool->head.file_id[i];
}

int second_copy_id_of(const struct redo *redo, const struct spot *spot,
                      uint8_t out[OBJECT_ID_BYTES])
{
    uint8_t digest[DIGEST_BYTES];

    TRY(digest_of(span_of_text(spot->path), digest));
    copy_id_of(redo, spot->id, out);
    for (size_t i = 0; i < OBJECT_ID_BYTES; i++)
        out[i] ^= digest[i];
    return 0;
}

static void occupant_clear(struct occupant *occupant)
{
    if (occupant->version)
        version_release(TAKE(occupant->version));
    if (occupant->object)
        object_release(TAKE(occupant->object));
}

void found_clear(struct found *found)
{
    occupant_clear(&found->at_name);
    occupant_clear(&found->at_other_name);
    occupant_clear(&found->by_handle);
    if (found->directory)
        object_release(TAKE(found->directory));
}

/* The suffix goes before an extension, so that the file still opens with its program. */
static void make_other_name(const struct redo *redo, const char *name, char out[NAME_MAX + 1])
{
    const char *suffix = redo->spool->head.suffix;
    const char *dot = strrchr(name, '.');
    const char *extension = dot && dot > name && strlen(dot) <= EXTENSION_BYTES_MAX ? dot : "";
    size_t stem = MIN(strlen(name), NAME_MAX - strlen(suffix)) - strlen(extension);

    while (stem && ((uint8_t)name[stem] & 0xc0) == 0x80) /* within a character of UTF-8 */
        stem--;
    (void)stpcpy(stpcpy(mempcpy(out, name, stem), suffix), extension);
}

/* Takes over the object. Leaves *out empty if that has no name any more. */
static int occupy(const struct redo *redo, struct object *object, struct occupant *out)
{
    SCOPED(view_close) struct view view = view_of(object);
    const int result = fetch_current(&view, redo->since_ns, NULL, 0);

    *out = (struct occupant){object, result == 0 ? version_hold(view.version) : NULL};
    if (result < 0 || !view.version->meta.stat.st_nlink)
        occupant_clear(out);
    return result == -ESTALE ? 0 : result;
}

static int look_up(const struct redo *redo, struct object *directory, const char *name,
                   struct occupant *out)
{
    struct store_found found;
    const int result = lookup_since(directory, name, redo->since_ns, &found);

    if (result < 0)
        return result == -ENOENT ? 0 : result;
    return occupy(redo, object_of(found.object), out);
}

static int follow_handle(const struct redo *redo, const struct nfs_fh *fh, const uint8_t *id,
                         struct occupant *out)
{
    struct volume *volume = redo->volume;
    AUTO(version_release) struct version *version = NULL;
    SCOPED(server_source_close)
    struct server_source server = server_source_of(volume->store.client, fh, false);
    struct object *object = offline_is_on() ? cached_find(volume, id) : object_find(volume, id);
    const int64_t sent_ns = clock_now_ns();
    struct span header;

    if (object)
        return occupy(redo, object, out);
    int result = fh->size && !offline_is_on()
                     ? server.source.ops->read(&server.source, &header, NULL, 0)
                     : -ESTALE;

    if (result == 0)
        result = version_accept(volume->keyring, header, (struct expected){.id = id}, &version);
    if (result == -ESTALE || result == -ENOENT || result == -ENODATA || result == VERDICT_MISPLACED)
        return 0;
    if (result == 0)
        result = object_adopt(volume, version, fh, sent_ns, &object);
    if (result < 0)
        return verdict_is_refusal(result) ? STORE_DAMAGED : result;
    return occupy(redo, object, out);
}

static bool is_directory(const struct occupant *occupant)
{
    return occupant->object && occupant->object->is_directory;
}

static int remake(struct redo *redo, const struct occupant *parent, const char *name,
                  struct occupant *out)
{
    const struct stat *like = &parent->version->meta.stat;
    struct store_new what = {S_IFDIR,
                             .initial = store_change_now(STORE_ATIME | STORE_MTIME | STORE_CTIME |
                                                         STORE_MODE | STORE_UID | STORE_GID)};
    struct store_found made;

    /* What it was is not known, and a guess must not show its files to anybody new. */
    what.initial.mode = S_IRWXU;
    what.initial.uid = geteuid() ?: like->st_uid;
    what.initial.gid = geteuid() ? getegid() : like->st_gid;
    TRY(volume_make(&redo->volume->store, &parent->object->base, name, &what, &made));
    return occupy(redo, object_of(made.object), out);
}

/* Moves *at to the directory of that name in it, or leaves it empty. */
static int descend(struct redo *redo, struct span path, const char *name, bool makes,
                   struct occupant *at)
{
    SCOPED(occupant_clear) struct occupant parent = *at;
    char other_name[NAME_MAX + 1];

    *at = (struct occupant){0};
    make_other_name(redo, name, other_name);
    TRY(look_up(redo, parent.object, other_name, at));
    if (is_directory(at))
        return 0;
    occupant_clear(at);
    TRY(look_up(redo, parent.object, name, at));
    if (is_directory(at))
        return 0;
    const bool is_taken = at->object;

    occupant_clear(at);
    if (!makes)
        return 0;
    redo_report(redo, CONFLICT_REMADE, path, is_taken ? other_name : "");
    return remake(redo, &parent, is_taken ? other_name : name, at);
}

static int find_directory(struct redo *redo, const struct spot *spot, bool makes, struct found *out)
{
    SCOPED(occupant_clear) struct occupant at = {0};
    const char *rest = spot->path + spot->anchor_end;

    TRY(follow_handle(redo, &spot->anchor, spot->anchor_id, &at));
    if (!is_directory(&at)) {
        struct object *root = object_of(redo->volume->store.root);

        occupant_clear(&at);
        object_hold(root);
        TRY(occupy(redo, root, &at));
        rest = spot->path;
    }
    for (const char *end; at.version && (end = strchr(rest + 1, '/')); rest = end) {
        char name[NAME_MAX + 1];

        (void)snprintf(name, sizeof name, "%.*s", (int)(end - rest - 1), rest + 1);
        TRY(descend(redo, span_of(spot->path, end - spot->path), name, makes, &at));
    }
    out->directory = TAKE(at.object);
    return 0;
}

bool is_copy(const struct redo *redo, const struct spot *spot, const struct occupant *occupant)
{
    uint8_t id[OBJECT_ID_BYTES];

    copy_id_of(redo, spot->id, id);
    return occupant->object && (memcmp(occupant->object->id, id, OBJECT_ID_BYTES) == 0 ||
                                (second_copy_id_of(redo, spot, id) == 0 &&
                                 memcmp(occupant->object->id, id, OBJECT_ID_BYTES) == 0));
}

static bool stands_for(const struct redo *redo, const struct spot *spot,
                       const struct occupant *occupant)
{
    if (!spot->mode || !occupant->version)
        return false;
    const struct timespec mtime = occupant->version->meta.stat.st_mtim;

    return memcmp(occupant->object->id, spot->id, OBJECT_ID_BYTES) == 0 ||
           (is_copy(redo, spot, occupant) &&
            (mtime.tv_sec != COPY_UNFINISHED.tv_sec || mtime.tv_nsec != COPY_UNFINISHED.tv_nsec));
}

static bool is_changed(const struct redo *redo, const struct spot *spot,
                       const struct occupant *occupant)
{
    return !is_directory(occupant) &&
           foreign_generation_of(occupant->version, redo->operation->writer_id) !=
               (is_copy(redo, spot, occupant) ? 0 : spot->foreign_generation);
}

int find_spot(struct redo *redo, const struct spot *spot, bool makes, struct found *out)
{
    out->name = spot_name(spot);
    if (out->name) {
        make_other_name(redo, out->name, out->other_name);
        TRY(find_directory(redo, spot, makes, out));
    }
    if (out->directory)
        TRY(look_up(redo, out->directory, out->name, &out->at_name));
    if (stands_for(redo, spot, &out->at_name))
        out->own = &out->at_name;
    /* A name that is free, and was expected to be, has had no conflict. */
    const bool is_as_expected =
        out->own ? !is_changed(redo, spot, out->own) : !out->at_name.object && !spot->mode;

    if (out->directory && !is_as_expected)
        TRY(look_up(redo, out->directory, out->other_name, &out->at_other_name));
    if (stands_for(redo, spot, &out->at_other_name))
        out->own = &out->at_other_name;
    if (!out->own && spot->mode) {
        TRY(follow_handle(redo, &spot->fh, out->name ? spot->id : redo->volume->facts.root_id,
                          &out->by_handle));
        out->own = out->by_handle.object ? &out->by_handle : NULL;
    }
    /* Whatever has happened to a copy, there is no other name left for it. */
    out->is_changed =
        out->own && out->own != &out->at_other_name && is_changed(redo, spot, out->own);
    return 0;
}

int find_copy(struct redo *redo, const struct spot *spot, struct found *found)
{
    SCOPED(occupant_clear) struct occupant copy = {0};
    uint8_t id[OBJECT_ID_BYTES];

    copy_id_of(redo, spot->id, id);
    TRY(follow_handle(redo, &(struct nfs_fh){0}, id, &copy));
    if (!stands_for(redo, spot, &copy))
        return 0;
    occupant_clear(&found->by_handle);
    found->by_handle = (struct occupant){TAKE(copy.object), TAKE(copy.version)};
    found->own = &found->by_handle;
    found->is_changed = false;
    return 0;
}

const char *found_own_name(const struct found *found)
{
    if (found->own == &found->at_name)
        return found->name;
    return found->own == &found->at_other_name ? found->other_name : NULL;
}

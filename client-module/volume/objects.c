#include "client-module/volume/objects.h"

#include "client-module/volume/ledger_check.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/snapshot/store.h"
#include "common/clock.h"
#include "common/files.h"
#include "common/text.h"
#include "object/directory.h"

#include <assert.h>
#include <stdio.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    NEAR_ROUND_TRIP_MS = 10,
};

static_assert((int)OBJECT_ID_BYTES == STORE_ID_BYTES, "a store shows the whole id");

int64_t volume_since(const struct volume *volume, enum store_age age)
{
    int64_t doubt_ns = volume->store.doubt_ns;
    int64_t now_ns = clock_now_ns();

    if (age == STORE_AGE_ANY)
        return INT64_MIN;
    return age == STORE_AGE_NOW ? now_ns : MAX(now_ns - volume->actimeo_ns, doubt_ns);
}

void volume_time_call(struct volume *volume, int64_t took_ns)
{
    if (took_ns < NEAR_ROUND_TRIP_MS * NS_PER_MS)
        volume->slow_calls = 0;
    else if (volume_is_near(volume))
        volume->slow_calls++;
}

bool volume_is_near(const struct volume *volume)
{
    return volume->slow_calls < NEAR_CALLS;
}

static struct object *search(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES])
{
    struct object *object;

    HASH_FIND(hh, volume->objects, id, OBJECT_ID_BYTES, object);
    return object;
}

/* Replaces or drops the version, and keeps the order and the byte count in step. */
static void set_version(struct object *object, struct version *version)
{
    struct volume *volume = object->volume;
    struct version *old = object->version;

    if (old) {
        DL_DELETE(volume->order, object);
        volume->version_bytes -= sizeof *object + old->footprint;
    }
    object->version = version ? version_hold(version) : NULL;
    if (version) {
        DL_APPEND(volume->order, object);
        volume->version_bytes += sizeof *object + version->footprint;
    }
    if (old)
        version_release(old);
    if (!version && !object->draft && !object->local_opens)
        lease_give_up(object);
}

static void free_if_unused(struct object *object)
{
    if (object->references || object->version)
        return;
    lease_give_up(object);
    HASH_DEL(object->volume->objects, object);
    if (object->writable)
        page_release(object->writable);
    free(object->name);
    free(object);
}

/* Unless all must go, the root stays, to answer for the mount point in an outage. */
static void trim(struct volume *volume, size_t limit_bytes)
{
    while (volume->order &&
           (volume->version_bytes > limit_bytes || volume->leases.count > LEASES_MAX)) {
        struct object *oldest = volume->order;

        if (limit_bytes && memcmp(oldest->id, volume->facts.root_id, OBJECT_ID_BYTES) == 0)
            oldest = oldest->next;
        if (!oldest)
            return;
        set_version(oldest, NULL);
        free_if_unused(oldest);
    }
}

void volume_forget_objects(struct volume *volume)
{
    WITH_LOCK(&volume->lock);

    trim(volume, 0);
    for (struct object *object = volume->objects; object; object = object->hh.next)
        free(TAKE(object->name));
    for (size_t i = 0; i < volume->alarms.count; i++)
        strncpy(volume->alarms.latest[i].path, "...", ALARM_PATH_BYTES);
}

void volume_limit_versions(struct volume *volume, size_t limit_bytes)
{
    WITH_LOCK(&volume->lock);

    volume->version_limit_bytes = limit_bytes;
    trim(volume, limit_bytes);
}

bool volume_is_unused(struct volume *volume)
{
    WITH_LOCK(&volume->lock);
    const struct object *root = object_of(volume->store.root);

    for (const struct object *object = volume->objects; object; object = object->hh.next)
        if (object->references > (object == root))
            return false;
    return true;
}

void volume_give_up_states(struct volume *volume)
{
    WITH_LOCK(&volume->lock);

    for (struct object *object = volume->objects, *next; object; object = next) {
        next = object->hh.next;
        set_version(object, NULL);
        object->generation = 0;
        memset(object->digest, 0, DIGEST_BYTES);
        object->confirmed_ns = 0;
        object->outside_edits = ++volume->outside_edits;
        free_if_unused(object);
    }
}

struct object *object_find(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES])
{
    WITH_LOCK(&volume->lock);
    struct object *object = search(volume, id);

    if (object)
        object->references++;
    return object;
}

static struct object *object_new(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES],
                                 bool is_directory)
{
    AUTO_FREE struct object *object = calloc(1, sizeof *object);

    if (!object)
        return NULL;
    object->volume = volume;
    memcpy(object->id, id, OBJECT_ID_BYTES);
    object->base =
        (struct store_object){&volume->store, .id = object->id, .queue = UPDATE_QUEUE_INIT};
    object->is_directory = is_directory;
    object->outside_edits = ++volume->outside_edits;
    HASH_ADD(hh, volume->objects, id, OBJECT_ID_BYTES, object);
    return object->hh.tbl ? TAKE(object) : NULL;
}

struct object *object_stand_in(struct volume *volume, bool is_directory)
{
    uint8_t id[OBJECT_ID_BYTES];
    struct object *object;

    if (random_fill(id, sizeof id) < 0)
        return NULL;
    WITH_LOCK(&volume->lock);

    object = object_new(volume, id, is_directory);
    if (object) {
        object->references = 1;
        object->alarmed = object->is_stand_in = true;
    }
    return object;
}

/* The version is in the ledger already, so nothing is shown that a crash could make it forget. */
static int take_version(struct object *object, struct version *version, struct asked asked)
{
    struct volume *volume = object->volume;
    WITH_LOCK(&volume->lock);
    struct header header;

    TRY(freshness_judge_reply(version, asked.generation, object->generation, object->digest));
    if (version->generation < object->generation)
        return 0; /* overtaken by a later reply */
    if (version->generation > object->generation || !object->version) {
        version_header(version, &header);
        object->mine = standing_owns(volume, header.principal);
    }
    if (version->generation > object->generation) {
        for (unsigned i = 0; i < header.writer_count; i++)
            if (header.writers[i].id != volume->writer_id &&
                header.writers[i].generation > object->generation)
                object->outside_edits = ++volume->outside_edits;
        object->generation = version->generation;
        memcpy(object->digest, version->digest, DIGEST_BYTES);
        object->seen_ns = clock_now_ns();
    }
    object->confirmed_ns = MAX(object->confirmed_ns, asked.sent_ns);
    set_version(object, version);
    trim(volume, volume->version_limit_bytes);
    return 0;
}

static bool has_taken(struct object *object, const struct version *version)
{
    WITH_LOCK(&object->volume->lock);

    return memcmp(version->digest, object->digest, DIGEST_BYTES) == 0;
}

static int accept_version(struct object *object, struct version *version, struct asked asked)
{
    uint64_t held;

    if (asked.generation == UINT64_MAX)
        return -EIO;
    if (asked.generation == 0)
        TRY(volume_note_own(object->volume, version, asked.sent_ns));
    else if (version->generation >= asked.generation && !has_taken(object, version))
        TRY(volume_note_version(object->volume, version, asked.sent_ns, &held));
    return take_version(object, version, asked);
}

int object_accept(struct object *object, struct version *version, struct asked asked)
{
    return object_refuse(object, NULL, accept_version(object, version, asked), "header");
}

static int adopt_noted(struct volume *volume, struct version *version, const struct nfs_fh *fh,
                       int64_t sent_ns, struct object **out)
{
    AUTO(object_release) struct object *object = NULL;
    struct asked asked = {.sent_ns = sent_ns};

    {
        WITH_LOCK(&volume->lock);

        object = search(volume, version->object_id);
        if (!object)
            object = object_new(volume, version->object_id, S_ISDIR(version->meta.stat.st_mode));
        if (!object)
            return -ENOMEM;
        object->references++;
        if (sent_ns || !object->fh.size)
            object->fh = *fh;
        /* A generation that arrived after the request left may fairly be ahead of the reply. */
        if (object->seen_ns < sent_ns)
            asked.generation = object->generation;
    }
    TRY(take_version(object, version, asked));
    *out = TAKE(object);
    return 0;
}

int object_adopt_new(struct volume *volume, struct version *version, const struct nfs_fh *fh,
                     int64_t sent_ns, struct object **out)
{
    TRY(volume_note_own(volume, version, sent_ns));
    return adopt_noted(volume, version, fh, sent_ns, out);
}

int object_adopt_cached(struct volume *volume, struct version *version, const struct nfs_fh *fh,
                        struct object **out)
{
    return adopt_noted(volume, version, fh, 0, out);
}

static bool has_reached(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES],
                        uint64_t generation)
{
    WITH_LOCK(&volume->lock);
    const struct object *object = search(volume, id);

    return object && object->version && object->generation >= generation;
}

/*
 * The id was not known when the request left, so the ledger is read after the reply, and another
 * mount may fairly have moved it on. A second request cannot have that excuse.
 */
int object_adopt(struct volume *volume, struct version *version, const struct nfs_fh *fh,
                 int64_t sent_ns, struct object **out)
{
    AUTO(version_release) struct version *again = NULL;
    uint64_t held;

    TRY(volume_note_version(volume, version, sent_ns, &held));
    if (version->generation >= held || has_reached(volume, version->object_id, held))
        return adopt_noted(volume, version, fh, sent_ns, out);
    sent_ns = clock_now_ns();
    TRY(volume_ask_again(volume, version, fh, &again));
    TRY(freshness_judge_reply(again, held, 0, NULL));
    TRY(volume_note_version(volume, again, sent_ns, &held));
    return adopt_noted(volume, again, fh, sent_ns, out);
}

void object_hold(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    object->references++;
}

void object_release(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    if (--object->references)
        return;
    if (object->version && object->version->meta.stat.st_nlink == 0)
        set_version(object, NULL);
    free_if_unused(object);
}

struct nfs_fh object_handle(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    return object->fh;
}

static bool is_named(const struct object *object, const struct object *parent, const char *name)
{
    return object->name && strcmp(object->name, name) == 0 &&
           memcmp(object->parent_id, parent->id, OBJECT_ID_BYTES) == 0;
}

void object_rename(struct object *object, const struct object *parent, const struct dir_name *name)
{
    if (!is_named(object, parent, name->text)) {
        /* Locking wipes the name alone. */
        object->has_stored_name &=
            !object->name && memcmp(object->parent_id, parent->id, OBJECT_ID_BYTES) == 0;
        memcpy(object->parent_id, parent->id, OBJECT_ID_BYTES);
        free(object->name);
        object->name = strdup(name->text);
    }
    if (*name->stored)
        object->has_stored_name =
            text_unhex(name->stored, object->stored_name, NAME_HASH_BYTES) == 0;
}

void object_confirm_name(struct object *object, const struct object *parent,
                         const struct dir_name *name)
{
    WITH_LOCK(&object->volume->lock);

    if (is_named(object, parent, name->text))
        object_rename(object, parent, name);
}

void object_set_name(struct object *object, const struct object *parent,
                     const struct dir_name *name)
{
    WITH_LOCK(&object->volume->lock);

    object_rename(object, parent, name);
}

void object_found_at(struct object *object, const struct object *parent,
                     const struct dir_entry *entry)
{
    WITH_LOCK(&object->volume->lock);

    object->position = entry->position;
    if (!object->draft || (!object->name && object->is_in_backlog))
        object_rename(object, parent, &(struct dir_name){.text = entry->name});
}

struct object *object_parent(struct object *object, char name[NAME_MAX + 1])
{
    WITH_LOCK(&object->volume->lock);
    struct object *parent = search(object->volume, object->parent_id);

    (void)snprintf(name, NAME_MAX + 1, "%s", object->name ?: "");
    if (parent)
        parent->references++;
    return parent;
}

bool object_has_draft(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    return object->draft;
}

void object_set_draft(struct object *object, struct version *draft)
{
    if (object->draft)
        version_release(object->draft);
    object->draft = version_hold(draft);
    object->confirmed_ns = clock_now_ns();
}

struct object *object_make_behind(const struct object *directory, const struct version *version)
{
    struct volume *volume = directory->volume;
    WITH_LOCK(&volume->lock);
    struct object *object =
        search(volume, version->object_id)
            ?: object_new(volume, version->object_id, S_ISDIR(version->meta.stat.st_mode));

    /* One that is known, and has no state, is being rebuilt. */
    if (!object || object->generation || object->draft)
        return NULL;
    object->references++;
    object->mine = true;
    object->fetched_edits = object->outside_edits;
    object->made_in_burst = directory->lease.burst;
    object->lease = (struct lease){LEASE_HELD | LEASE_WRITE | LEASE_MAY_READ,
                                   directory->lease.token, 0, directory->lease.burst};
    volume->leases.count += lease_is_held(object, LEASE_HELD);
    return object;
}

void object_made(struct object *object, const struct nfs_fh *fh, const struct lease_grant *grant)
{
    struct leases *leases = &object->volume->leases;

    lease_accept(object, &(struct lease_request){.burst = object->made_in_burst, .grant = *grant});
    WITH_LOCK(&object->volume->lock);

    if (fh->size)
        object->fh = *fh;
    /* The next batch may have changes to it, which only its directory's lease now hides. */
    if (!(grant->rights & LEASE_WRITE) && lease_is_held(object, LEASE_HELD)) {
        lease_give_up(object);
        leases->burst = 0;
    }
}

void object_never_stored(struct object *object, struct version *last)
{
    WITH_LOCK(&object->volume->lock);

    object->volume->leases.count -= lease_is_held(object, LEASE_HELD);
    object->lease = (struct lease){0};
    set_version(object, last);
}

void object_drop_draft(struct object *object, const struct version *draft)
{
    WITH_LOCK(&object->volume->lock);

    if (object->draft == draft && !object->is_in_backlog)
        version_release(TAKE(object->draft));
}

void object_start_afresh(struct object *object, struct nfs_fh fh, bool has_strayed)
{
    WITH_LOCK(&object->volume->lock);

    if (object->draft)
        version_release(TAKE(object->draft));
    set_version(object, NULL);
    object->confirmed_ns = 0;
    object->outside_edits = ++object->volume->outside_edits;
    if (has_strayed) {
        object->strays++;
        object->stale_opens = object->writing_opens;
    }
    if (!object->fh.size)
        object->fh = fh;
}

void object_lose(struct object *object)
{
    object_start_afresh(object, (struct nfs_fh){0}, true);
    WITH_LOCK(&object->volume->lock);

    object->fh.size = 0;
    object->is_unfound = false;
}

/* A server that does not recall a lease must not hide a later state that has been published. */
static void check_lease(struct object *object)
{
    struct published *published = object->volume->published;
    const uint64_t position = published ? published_position(published) : 0;
    struct published_entry entry;

    if (object->lease_checked_at == position)
        return;
    const int result = published_peek(published, object->id, &entry);
    WITH_LOCK(&object->volume->lock);

    if (result < 0 || entry.generation > object->generation)
        lease_give_up(object);
    else
        object->lease_checked_at = position;
}

struct version *object_version(struct object *object, int64_t since_ns)
{
    if (offline_is_on())
        since_ns = INT64_MIN;
    if (since_ns != INT64_MIN)
        check_lease(object);
    WITH_LOCK(&object->volume->lock);
    struct version *latest = object->draft ?: object->version;

    if (since_ns != INT64_MIN && !lease_allows(object, LEASE_HELD) &&
        object->confirmed_ns < since_ns)
        return NULL;
    if (object->version) {
        DL_DELETE(object->volume->order, object);
        DL_APPEND(object->volume->order, object);
    }
    return latest ? version_hold(latest) : NULL;
}

struct view view_of(struct object *object)
{
    return (struct view){&object->volume->env, object,
                         .version = object_version(object, INT64_MIN)};
}

bool view_catch_up(struct view *view, int64_t since_ns)
{
    AUTO(version_release) struct version *version = object_version(view->object, since_ns);

    if (version)
        view_set_version(view, version);
    return version != NULL;
}

uint64_t object_inode_number(const struct volume *volume, const uint8_t id[OBJECT_ID_BYTES])
{
    uint64_t number;

    memcpy(&number, id, sizeof number);
    /* Or else cp, diff and the like would take its states for one file. */
    number ^= volume->snapshot ? htobe64((uint64_t)volume->snapshot->number << 1) : 0;
    /* Positive, for programs that keep it in a signed integer, and never zero. */
    return MAX(be64toh(number) >> 1, 1);
}

void object_attr(struct object *object, const struct version *version, struct store_attr *out)
{
    uint64_t blocks = MIN(version->live_blocks + version->reserved_blocks, version->blocks) +
                      layout_blocks_for(version->spill_bytes);
    WITH_LOCK(&object->volume->lock);

    out->stat = version->meta.stat;
    out->stat.st_ino = object_inode_number(object->volume, object->id);
    out->stat.st_blksize = BLOCK_BYTES;
    out->stat.st_blocks = (blkcnt_t)(blocks * (BLOCK_BYTES / 512));
    if (object->is_directory)
        out->stat.st_size = (off_t)(MAX(version->blocks, 1) * BLOCK_BYTES);
    out->mine = object->mine;
    out->editable = !object->mine && standing_edits(object->volume, out->stat.st_mode);
    out->guarded = object->guarded;
    out->outside_edits = object->outside_edits;
    out->expires_ns = (lease_allows(object, LEASE_HELD) || offline_is_on() ? clock_now_ns()
                                                                           : object->confirmed_ns) +
                      object->volume->actimeo_ns;
    if (version->generation != (object->draft ? object->draft->generation : object->generation))
        out->expires_ns = 0;
}

struct asked object_ask(struct object *object)
{
    uint64_t held;

    if (volume_recall(object->volume, object->id, &held) < 0)
        held = UINT64_MAX;
    WITH_LOCK(&object->volume->lock);

    return (struct asked){clock_now_ns(), MAX(MAX(object->generation, held), 1)};
}

const char *object_path(struct object *object, char *buffer, size_t capacity)
{
    struct volume *volume = object->volume;
    char *start = buffer + capacity - 1;
    WITH_LOCK(&volume->lock);

    *start = '\0';
    while (!object || memcmp(object->id, volume->facts.root_id, OBJECT_ID_BYTES) != 0) {
        size_t size = object && object->name ? strlen(object->name) : 0;

        if (!size || size + sizeof "..." > (size_t)(start - buffer))
            return memset(start - 3, '.', 3);
        start -= size + 1;
        start[0] = '/';
        memcpy(start + 1, object->name, size);
        object = search(volume, object->parent_id);
    }
    return start;
}

#include "client-module/volume/object.h"

#include "common/clock.h"
#include "common/log.h"

#include <stdio.h>
#include <sys/param.h>
#include <utlist.h>

enum {
    NEAR_ROUND_TRIP_MS = 10,
};

int64_t volume_since(const struct volume *volume, enum store_age age)
{
    int64_t doubt_ns = volume->store.doubt_ns;
    int64_t now_ns = clock_now_ns();

    if (age == STORE_AGE_ANY)
        return INT64_MIN;
    return age == STORE_AGE_NOW ? now_ns : MAX(now_ns - volume->actimeo_ns, doubt_ns);
}

void volume_time_call(struct volume *volume, int64_t sent_ns)
{
    if (clock_now_ns() - sent_ns < NEAR_ROUND_TRIP_MS * NS_PER_MS)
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
}

static void free_if_unused(struct object *object)
{
    if (object->references || object->version)
        return;
    HASH_DEL(object->volume->objects, object);
    if (object->writable)
        page_release(object->writable);
    free(object->name);
    free(object);
}

static void trim(struct volume *volume)
{
    while (volume->order && volume->version_bytes > volume->version_limit_bytes) {
        struct object *oldest = volume->order;

        set_version(oldest, NULL);
        free_if_unused(oldest);
    }
}

void volume_forget_objects(struct volume *volume)
{
    WITH_LOCK(&volume->lock);

    volume->version_limit_bytes = 0;
    trim(volume);
}

struct object *object_find(struct volume *volume, const uint8_t id[OBJECT_ID_BYTES])
{
    WITH_LOCK(&volume->lock);
    struct object *object = search(volume, id);

    if (object)
        object->references++;
    return object;
}

static struct object *object_new(struct volume *volume, const struct version *version)
{
    AUTO_FREE struct object *object = calloc(1, sizeof *object);

    if (!object)
        return NULL;
    object->volume = volume;
    memcpy(object->id, version->object_id, OBJECT_ID_BYTES);
    object->is_directory = S_ISDIR(version->meta.stat.st_mode);
    object->outside_edits = ++volume->outside_edits;
    HASH_ADD(hh, volume->objects, id, OBJECT_ID_BYTES, object);
    return object->hh.tbl ? TAKE(object) : NULL;
}

/* Returns why the version cannot be accepted, or NULL. */
static const char *accept_locked(struct object *object, struct version *version, struct asked asked)
{
    struct volume *volume = object->volume;
    struct header header;

    if (version->generation < asked.generation)
        return "the server returned an older state than this client has seen (a rollback)";
    if (version->generation < object->generation)
        return NULL; /* overtaken by a later reply */
    if (version->generation == object->generation) {
        if (memcmp(version->digest, object->digest, DIGEST_BYTES) != 0)
            return "the server returned two different states of one generation (a rollback)";
    } else {
        version_header(version, &header);
        for (unsigned i = 0; i < header.writer_count; i++)
            if (header.writers[i].id != volume->writer_id &&
                header.writers[i].generation > object->generation)
                object->outside_edits = ++volume->outside_edits;
        object->mine = strcmp(header.principal, volume->principal) == 0;
        object->generation = version->generation;
        memcpy(object->digest, version->digest, DIGEST_BYTES);
        object->seen_ns = clock_now_ns();
    }
    object->confirmed_ns = MAX(object->confirmed_ns, asked.sent_ns);
    set_version(object, version);
    trim(volume);
    return NULL;
}

int object_accept(struct object *object, struct version *version, struct asked asked)
{
    const char *problem;

    if (memcmp(version->object_id, object->id, OBJECT_ID_BYTES) != 0)
        return object_alarm(object, NULL, "its header belongs to another object");
    pthread_mutex_lock(&object->volume->lock);
    problem = accept_locked(object, version, asked);
    pthread_mutex_unlock(&object->volume->lock);
    return problem ? object_alarm(object, NULL, problem) : 0;
}

int object_adopt(struct volume *volume, struct version *version, const struct nfs_fh *fh,
                 int64_t sent_ns, struct object **out)
{
    AUTO(object_release) struct object *object = NULL;
    struct asked asked = {.sent_ns = sent_ns};

    {
        WITH_LOCK(&volume->lock);

        object = search(volume, version->object_id);
        if (!object)
            object = object_new(volume, version);
        if (!object)
            return -ENOMEM;
        object->references++;
        object->fh = *fh;
        /* A generation that arrived after the request left may fairly be ahead of the reply. */
        if (object->seen_ns < sent_ns)
            asked.generation = object->generation;
    }
    TRY(object_accept(object, version, asked));
    *out = TAKE(object);
    return 0;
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

void object_set_name(struct object *object, const struct object *parent, const char *name)
{
    WITH_LOCK(&object->volume->lock);

    memcpy(object->parent_id, parent->id, OBJECT_ID_BYTES);
    if (!object->name || strcmp(object->name, name) != 0) {
        free(object->name);
        object->name = strdup(name);
    }
}

struct version *object_version(struct object *object, int64_t since_ns)
{
    WITH_LOCK(&object->volume->lock);

    if (!object->version || object->confirmed_ns < since_ns)
        return NULL;
    DL_DELETE(object->volume->order, object);
    DL_APPEND(object->volume->order, object);
    return version_hold(object->version);
}

uint64_t object_inode_number(const uint8_t id[OBJECT_ID_BYTES])
{
    uint64_t number;

    memcpy(&number, id, sizeof number);
    /* Positive, for programs that keep it in a signed integer, and never zero. */
    return MAX(be64toh(number) >> 1, 1);
}

void object_attr(struct object *object, const struct version *version, struct store_attr *out)
{
    uint64_t blocks =
        MIN(version->live_blocks, version->blocks) + layout_blocks_for(version->spill_bytes);
    WITH_LOCK(&object->volume->lock);

    out->stat = version->meta.stat;
    out->stat.st_ino = object_inode_number(object->id);
    out->stat.st_blksize = BLOCK_BYTES;
    out->stat.st_blocks = (blkcnt_t)(blocks * (BLOCK_BYTES / 512));
    if (object->is_directory)
        out->stat.st_size = (off_t)(MAX(version->blocks, 1) * BLOCK_BYTES);
    out->mine = object->mine;
    out->guarded = object->guarded;
    out->outside_edits = object->outside_edits;
    out->expires_ns = object->confirmed_ns + object->volume->actimeo_ns;
    if (version->generation != object->generation)
        out->expires_ns = 0;
}

struct asked object_ask(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    return (struct asked){clock_now_ns(), object->generation};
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

int object_alarm(struct object *object, const char *child, const char *why)
{
    char buffer[1024];
    const char *path;

    if (!child) {
        WITH_LOCK(&object->volume->lock);

        if (object->alarmed)
            return -EIO;
        object->alarmed = true;
    }
    path = object_path(object, buffer, sizeof buffer);
    log_error("integrity: %s%s%s: %s; restore it from a backup", path, child || !*path ? "/" : "",
              child ? child : "", why);
    return -EIO;
}

int object_refuse(struct object *object, const char *child, int result, const char *what)
{
    char text[1024];

    if (result == -EPROTONOSUPPORT) {
        log_error("%s/%s: its %s is in a newer format; upgrade rtnfs",
                  object_path(object, text, sizeof text), child ? child : "", what);
        return -EIO;
    }
    if (result != -EBADMSG)
        return result;
    (void)snprintf(text, sizeof text, "its %s is damaged or was changed on the server", what);
    return object_alarm(object, child, text);
}

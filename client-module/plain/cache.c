#include "client-module/plain/cache.h"

#include "common/clock.h"

#include <limits.h>
#include <string.h>
#include <sys/param.h>

struct plain_name {
    struct plain_object *object; /* with a reference; NULL if the name is absent */
    int64_t confirmed_ns;
    UT_hash_handle hh;
    uint8_t key[];
};

/* The directory's id, then the name. */
struct name_key {
    uint8_t bytes[sizeof(uint64_t) + NAME_MAX];
    size_t size;
};

bool cache_suffices(const struct plain *plain, enum store_age age, int64_t expires_ns)
{
    if (age == STORE_AGE_ANY || age == STORE_AGE_NOW)
        return age == STORE_AGE_ANY;
    return clock_now_ns() < expires_ns &&
           expires_ns - plain->settings.actimeo_ns >= plain->base.doubt_ns;
}

static bool differ(const struct nfs_attr *a, const struct nfs_attr *b)
{
    return a->change != b->change || a->stat.st_size != b->stat.st_size;
}

static bool was_edited_since(const struct plain_object *object, int64_t asked_ns)
{
    return object->editors || object->edited_ns >= asked_ns;
}

/* An answer that crossed one of our own changes, or a later answer, may be the older. */
static void observe(struct plain *plain, struct plain_object *object, const struct sighting *seen)
{
    int64_t expires_ns = seen->asked_ns + plain->settings.actimeo_ns;

    if (was_edited_since(object, seen->asked_ns) || expires_ns < object->expires_ns)
        return;
    if (differ(&object->attr, &seen->attr)) {
        object->outside_edits++;
        object->access_expires_ns = 0;
    }
    object->attr = seen->attr;
    object->expires_ns = expires_ns;
}

void cache_observe(struct plain *plain, struct plain_object *object, const struct sighting *seen)
{
    WITH_LOCK(&plain->lock);

    observe(plain, object, seen);
}

struct plain_object *cache_object(struct plain *plain, const struct sighting *seen)
{
    struct plain_object *object;
    WITH_LOCK(&plain->lock);

    HASH_FIND(hh, plain->objects, seen->fh.data, seen->fh.size, object);
    if (!object) {
        object = malloc(sizeof *object);
        if (!object)
            return NULL;
        *object = (struct plain_object){.base = {&plain->base, .queue = UPDATE_QUEUE_INIT},
                                        .fh = seen->fh,
                                        .id = ++plain->last_id,
                                        .attr = seen->attr};
        HASH_ADD(hh, plain->objects, fh.data, object->fh.size, object);
        if (!object->hh.tbl) {
            free(object);
            return NULL;
        }
    }
    object->references++;
    observe(plain, object, seen);
    return object;
}

void cache_hold(struct store *store, struct store_object *object)
{
    WITH_LOCK(&plain_of(store)->lock);

    plain_object_of(object)->references++;
}

static void release(struct plain *plain, struct plain_object *object)
{
    if (--object->references)
        return;
    HASH_DEL(plain->objects, object);
    free(object);
}

void cache_release(struct store *store, struct store_object *object)
{
    WITH_LOCK(&plain_of(store)->lock);

    release(plain_of(store), plain_object_of(object));
}

static void describe(const struct plain *plain, const struct plain_object *object,
                     struct store_attr *out)
{
    *out = (struct store_attr){
        .stat = object->attr.stat,
        .mine = plain->knows_uid && object->attr.stat.st_uid == plain->uid,
        .outside_edits = object->outside_edits,
        .expires_ns = object->expires_ns,
    };
}

void cache_attr(struct plain *plain, const struct plain_object *object, struct store_attr *out)
{
    WITH_LOCK(&plain->lock);

    describe(plain, object, out);
}

struct edit edit_begin(struct store *store, struct store_object *object)
{
    struct edit edit = {plain_of(store), plain_object_of(object), .asked_ns = clock_now_ns()};
    WITH_LOCK(&edit.plain->lock);

    edit.object->editors++;
    return edit;
}

/* Changes in flight together run in any order, so the latest time and the greatest size hold. */
static void merge(struct plain_object *object, const struct edit *edit)
{
    off_t size = edit->after.stat.st_size;

    if (!edit->sets_size)
        size = MAX(size, object->attr.stat.st_size);
    if (edit->after.change >= object->attr.change)
        object->attr = edit->after;
    object->attr.stat.st_size = size;
}

void edit_end(struct edit *edit)
{
    struct plain_object *object = edit->object;
    WITH_LOCK(&edit->plain->lock);
    bool was_alone = object->editors == 1 && object->edited_ns < edit->asked_ns;

    object->editors--;
    object->edited_ns = clock_now_ns();
    if (!edit->after.stat.st_mode) {
        object->expires_ns = 0;
        return;
    }
    if (object->attr.stat.st_mode != edit->after.stat.st_mode ||
        object->attr.stat.st_uid != edit->after.stat.st_uid ||
        object->attr.stat.st_gid != edit->after.stat.st_gid)
        object->access_expires_ns = 0;
    if (was_alone) {
        object->outside_edits += edit->before.stat.st_mode && differ(&object->attr, &edit->before);
        object->attr = edit->after;
    } else {
        merge(object, edit);
    }
    object->expires_ns = edit->asked_ns + edit->plain->settings.actimeo_ns;
}

/* A name that is too long has a key of size zero, which is never stored. */
static struct name_key key_of(const struct plain_object *directory, const char *name)
{
    struct name_key key;
    struct writer out = writer_of(key.bytes, sizeof key.bytes);

    writer_u64(&out, directory->id);
    writer_copy(&out, name, strlen(name));
    key.size = out.overflowed ? 0 : out.size;
    return key;
}

static struct plain_name *find_name(const struct plain *plain, const struct name_key *key)
{
    struct plain_name *entry;

    HASH_FIND(hh, plain->names, key->bytes, key->size, entry);
    return entry;
}

/* A name is charged for the object that it keeps alive. */
static size_t cost_of(size_t key_size)
{
    return sizeof(struct plain_name) + key_size + sizeof(struct plain_object);
}

static void drop_name(struct plain *plain, struct plain_name *entry)
{
    plain->name_bytes -= cost_of(entry->hh.keylen);
    HASH_DEL(plain->names, entry);
    if (entry->object)
        release(plain, entry->object);
    free(entry);
}

static void trim_names(struct plain *plain, size_t bytes)
{
    while (plain->names && plain->name_bytes > bytes) {
        plain->forgotten_ns = MAX(plain->forgotten_ns, plain->names->confirmed_ns);
        drop_name(plain, plain->names);
    }
}

static void put_name(struct plain *plain, const struct name_key *key, struct plain_object *object,
                     int64_t confirmed_ns)
{
    struct plain_name *old = find_name(plain, key);
    struct plain_name *entry = key->size ? malloc(sizeof *entry + key->size) : NULL;

    if (old)
        drop_name(plain, old);
    if (entry) {
        *entry = (struct plain_name){object, .confirmed_ns = confirmed_ns};
        memcpy(entry->key, key->bytes, key->size);
        HASH_ADD(hh, plain->names, key, key->size, entry);
    }
    if (!entry || !entry->hh.tbl) {
        plain->forgotten_ns = clock_now_ns();
        free(entry);
        return;
    }
    if (object)
        object->references++;
    plain->name_bytes += cost_of(key->size);
    trim_names(plain, plain->settings.cache_bytes);
}

int cache_lookup(struct plain *plain, const struct plain_object *directory, const char *name,
                 enum store_age age, struct store_found *out)
{
    struct name_key key = key_of(directory, name);
    WITH_LOCK(&plain->lock);
    const struct plain_name *entry = find_name(plain, &key);
    struct plain_object *object = entry ? entry->object : NULL;
    int64_t expires_ns =
        (entry ? entry->confirmed_ns : directory->made_ns) + plain->settings.actimeo_ns;

    if (!key.size)
        return -ENAMETOOLONG;
    if ((!entry && directory->made_ns <= plain->forgotten_ns) ||
        !cache_suffices(plain, age, expires_ns) ||
        (object && !cache_suffices(plain, age, object->expires_ns)))
        return -EWOULDBLOCK;
    out->name_expires_ns = expires_ns;
    if (!object)
        return -ENOENT;
    object->references++;
    out->object = &object->base;
    describe(plain, object, &out->attr);
    return 0;
}

void cache_observe_name(struct plain *plain, const struct plain_object *directory, const char *name,
                        struct plain_object *object, int64_t asked_ns)
{
    struct name_key key = key_of(directory, name);
    WITH_LOCK(&plain->lock);

    if (!was_edited_since(directory, asked_ns))
        put_name(plain, &key, object, asked_ns);
}

/* What loses a name has a new link count and ctime. */
static void unname(struct plain *plain, const struct name_key *key)
{
    struct plain_name *entry = find_name(plain, key);

    if (entry && entry->object)
        entry->object->expires_ns = 0;
    if (entry)
        drop_name(plain, entry);
}

void cache_set_name(const struct edit *directory, const char *name, struct plain_object *object)
{
    struct name_key key = key_of(directory->object, name);
    WITH_LOCK(&directory->plain->lock);

    unname(directory->plain, &key);
    put_name(directory->plain, &key, object, directory->asked_ns);
}

void cache_forget_name(const struct edit *directory, const char *name)
{
    struct name_key key = key_of(directory->object, name);
    WITH_LOCK(&directory->plain->lock);

    unname(directory->plain, &key);
    directory->object->made_ns = 0;
}

void cache_forget_all_names(struct plain *plain)
{
    WITH_LOCK(&plain->lock);

    trim_names(plain, 0);
}

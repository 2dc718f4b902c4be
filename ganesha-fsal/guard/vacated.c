#include "ganesha-fsal/guard/vacated.h"

#include "common/clock.h"
#include "format/stage.h"

#include <uthash.h>

enum {
    NAMES_MAX = 65536 /* beyond it the oldest go early */
};

struct place_key {
    struct inode_key directory;
    char name[2 * NAME_HASH_BYTES];
};

struct entry {
    struct place_key key;
    struct vacated vacated;
    int64_t expires_ns;
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry *entries; /* the oldest first */

static struct place_key key_of(const struct handle *directory, const char *name)
{
    struct place_key key = {.directory = handle_key(directory)};

    memcpy(key.name, name, strnlen(name, sizeof key.name));
    return key;
}

static void drop(struct entry *entry)
{
    HASH_DEL(entries, entry);
    gsh_free(entry);
}

static struct entry *find(struct place_key key)
{
    const int64_t now_ns = clock_now_ns();
    struct entry *entry;
    struct entry *next;

    HASH_ITER (hh, entries, entry, next) {
        if (entry->expires_ns > now_ns && HASH_COUNT(entries) <= NAMES_MAX)
            break;
        drop(entry);
    }
    HASH_FIND(hh, entries, &key, sizeof key, entry);
    return entry;
}

void vacated_remove(const struct handle *directory, const char *name)
{
    WITH_LOCK(&lock);
    struct entry *entry = find(key_of(directory, name));

    if (entry)
        drop(entry);
}

void vacated_add(const struct handle *directory, const char *name, const struct vacated *vacated)
{
    struct entry *entry = gsh_malloc(sizeof *entry);

    *entry = (struct entry){key_of(directory, name), *vacated,
                            .expires_ns = clock_now_ns() + VACATED_SECONDS * NS_PER_S};
    vacated_remove(directory, name);
    WITH_LOCK(&lock);

    HASH_ADD(hh, entries, key, sizeof entry->key, entry);
    if (!entry->hh.tbl)
        abort(); /* as gsh_malloc does */
}

bool vacated_find(const struct handle *directory, const char *name, struct vacated *out)
{
    WITH_LOCK(&lock);
    const struct entry *entry = find(key_of(directory, name));

    if (entry)
        *out = entry->vacated;
    return entry != NULL;
}

bool vacated_has_any(const struct handle *directory)
{
    const int64_t now_ns = clock_now_ns();
    WITH_LOCK(&lock);

    for (const struct entry *entry = entries; entry; entry = entry->hh.next)
        if (entry->expires_ns > now_ns &&
            inode_key_equal(entry->key.directory, handle_key(directory)))
            return true;
    return false;
}

MODULE_FINI static void drop_all(void)
{
    struct entry *entry = entries;

    HASH_CLEAR(hh, entries);
    for (struct entry *next; entry; entry = next) {
        next = entry->hh.next;
        gsh_free(entry);
    }
}

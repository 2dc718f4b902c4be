#include "policy/rights_cache.h"

#include "common/clock.h"
#include "common/text.h"
#include "policy/query.h"

#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <uthash.h>

/* The most entries, and bytes of rights. Beyond either, the oldest entry goes. */
enum {
    ENTRIES_MAX = 16384,
    BYTES_MAX = 64 << 20,
};

/* How long a silent service is left alone, so that waiting for it cannot use up every thread. */
#define SILENCE_NS (2 * NS_PER_S)

struct entry_key {
    struct file_key file;
    char principal[256];
};

struct entry {
    struct entry_key key;
    struct rights *rights; /* NULL while they are being fetched */
    uint64_t number;       /* tells it from a later entry with the same key */
    UT_hash_handle hh;
};

struct rights_cache {
    const char *folder;

    pthread_mutex_t lock;
    int notices; /* negative while there is no service */
    struct entry *entries;
    uint64_t entries_made;
    size_t bytes;
    int64_t silent_until_ns;
};

static size_t size_of(const struct rights *rights)
{
    return sizeof *rights + rights->count * sizeof *rights->runs;
}

static void forget(struct rights_cache *cache, struct entry *entry)
{
    HASH_DEL(cache->entries, entry);
    if (entry->rights) {
        cache->bytes -= size_of(entry->rights);
        rights_release(entry->rights);
    }
    free(entry);
}

/* A key of zeros stands for every file. */
static void forget_file(struct rights_cache *cache, const struct file_key *file)
{
    const bool all = bytes_are_zero(file, sizeof *file);

    for (struct entry *entry = cache->entries, *next; entry; entry = next) {
        next = entry->hh.next;
        if (all || memcmp(&entry->key.file, file, sizeof *file) == 0)
            forget(cache, entry);
    }
}

static void disconnect(struct rights_cache *cache)
{
    close_scoped(&cache->notices);
    cache->notices = -1;
    forget_file(cache, &(struct file_key){0});
}

static int read_notices(struct rights_cache *cache)
{
    while (cache->notices >= 0) {
        struct file_key file;
        ssize_t size = recv(cache->notices, &file, sizeof file, MSG_DONTWAIT);

        if (size < 0 && errno == EAGAIN)
            return 0;
        if (size == sizeof file)
            forget_file(cache, &file);
        else
            disconnect(cache);
    }
    cache->notices = query_connect(cache->folder, POLICY_NOTICES, SOCK_SEQPACKET);
    return cache->notices < 0 ? cache->notices : 0;
}

int rights_cache_new(const char *folder, struct rights_cache **out)
{
    *out = malloc(sizeof **out);
    if (!*out)
        return -ENOMEM;
    **out =
        (struct rights_cache){.folder = folder, .lock = PTHREAD_MUTEX_INITIALIZER, .notices = -1};
    return 0;
}

void rights_cache_free(struct rights_cache *cache)
{
    disconnect(cache);
    free(cache);
}

void rights_cache_forget(struct rights_cache *cache)
{
    WITH_LOCK(&cache->lock);

    forget_file(cache, &(struct file_key){0});
}

static bool has_mark(const struct rights_cache *cache, const struct file_key *file)
{
    char name[FILE_KEY_TEXT_BYTES];
    char path[PATH_MAX];
    struct stat status;

    text_hex(file, sizeof *file, name);
    if (text_format(path, sizeof path, "%s/" POLICY_MARKS "/%s", cache->folder, name) < 0 ||
        lstat(path, &status) == 0 || errno != ENOENT)
        return true;
    /* Losing the folder of marks must not open every file up. */
    *strrchr(path, '/') = '\0';
    return lstat(path, &status) != 0;
}

bool rights_cache_is_marked(const struct rights_cache *cache, const struct file_identity *file)
{
    struct file_key key;

    return identity_key(file, &key) < 0 || has_mark(cache, &key);
}

static struct entry *find(const struct rights_cache *cache, const struct entry_key *key)
{
    struct entry *entry;

    HASH_FIND(hh, cache->entries, key, sizeof key->file + strlen(key->principal), entry);
    return entry;
}

static struct entry *add(struct rights_cache *cache, const struct entry_key *key)
{
    AUTO_FREE struct entry *entry = malloc(sizeof *entry);

    if (!entry)
        return NULL;
    *entry = (struct entry){.key = *key, .number = ++cache->entries_made};
    HASH_ADD(hh, cache->entries, key, sizeof key->file + strlen(key->principal), entry);
    return entry->hh.tbl ? TAKE(entry) : NULL;
}

/* On a miss, leaves an empty entry for a notice to remove if it overtakes the fetch. */
static int look_up(struct rights_cache *cache, const struct entry_key *key, struct rights **out,
                   uint64_t *number)
{
    WITH_LOCK(&cache->lock);

    TRY(read_notices(cache));
    struct entry *entry = find(cache, key);
    struct timespec now;

    /* time() lags by up to a tick. */
    clock_gettime(CLOCK_REALTIME, &now);
    if (entry && entry->rights && now.tv_sec < entry->rights->summary.expiry) {
        *out = rights_hold(entry->rights);
        return 0;
    }
    if (clock_now_ns() < cache->silent_until_ns)
        return -ETIMEDOUT;
    if (entry && entry->rights)
        forget(cache, TAKE(entry));
    if (!entry && HASH_COUNT(cache->entries) == ENTRIES_MAX)
        forget(cache, cache->entries);
    if (!entry)
        entry = add(cache, key);
    *number = entry ? entry->number : 0;
    return 0;
}

static void remember(struct rights_cache *cache, const struct entry_key *key, uint64_t number,
                     struct rights *rights)
{
    WITH_LOCK(&cache->lock);
    struct entry *entry = find(cache, key);

    if (!entry || entry->number != number || entry->rights)
        return;
    entry->rights = rights_hold(rights);
    cache->bytes += size_of(rights);
    while (cache->entries && cache->bytes > BYTES_MAX)
        forget(cache, cache->entries);
}

static int note_failure(struct rights_cache *cache, int result)
{
    WITH_LOCK(&cache->lock);

    if (result == -ETIMEDOUT)
        cache->silent_until_ns = clock_now_ns() + SILENCE_NS;
    return result;
}

int rights_cache_get(struct rights_cache *cache, const struct file_identity *file,
                     const char *principal, struct rights **out)
{
    AUTO(rights_release) struct rights *rights = NULL;
    struct entry_key key;
    uint64_t number = 0;

    TRY(identity_key(file, &key.file));
    if (!has_mark(cache, &key.file))
        return 0;
    TRY(text_format(key.principal, sizeof key.principal, "%s", principal));
    TRY(look_up(cache, &key, &rights, &number));
    if (!rights) {
        int result = query_rights(cache->folder, file, principal, &rights);

        if (result < 0)
            return note_failure(cache, result);
        remember(cache, &key, number, rights);
    }
    if (rights->summary.rules_end)
        *out = TAKE(rights);
    return 0;
}

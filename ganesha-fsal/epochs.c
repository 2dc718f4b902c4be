#include "ganesha-fsal/epochs.h"

#include "ganesha-fsal/reserved.h"

#include <uthash.h>
#include <utlist.h>

enum {
    LISTING_ROUNDS_MAX = 8
};

/* Never freed. Only a record in the export makes one. */
struct known_volume {
    struct volume_key key;
    uint32_t epoch;
    struct epoch_pass *passes; /* the oldest first */
    UT_hash_handle hh;
};

/* Held while records are read or replaced. After objects' locks, and before the table's. */
static pthread_mutex_t records_lock = PTHREAD_MUTEX_INITIALIZER;

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER; /* guards the rest */
static pthread_cond_t pass_left = PTHREAD_COND_INITIALIZER;
static struct known_volume *volumes;
static uint64_t last_ticket;

struct volume_key volume_key_of(const uint8_t *volume_id)
{
    struct volume_key key = {export_current()->root, {0}};

    memcpy(key.id, volume_id, VOLUME_ID_BYTES);
    return key;
}

static struct known_volume *find(const uint8_t *volume_id)
{
    struct volume_key key = volume_key_of(volume_id);
    struct known_volume *volume;

    HASH_FIND(hh, volumes, &key, sizeof key, volume);
    return volume;
}

static void set_epoch(const uint8_t *volume_id, uint32_t epoch)
{
    WITH_LOCK(&table_lock);
    struct known_volume *volume = find(volume_id);

    if (!volume && !epoch)
        return;
    if (!volume) {
        volume = gsh_calloc(1, sizeof *volume);
        volume->key = volume_key_of(volume_id);
        HASH_ADD(hh, volumes, key, sizeof volume->key, volume);
    }
    volume->epoch = epoch;
}

int epochs_peek_record(struct handle *directory, struct record_summary *out)
{
    AUTO(handle_release) struct handle *record = NULL;
    uint8_t prefix[RECORD_PREFIX_BYTES];
    size_t size = sizeof prefix;
    AS_SERVER;

    TRY(below_read_file(directory, VOLUME_RECORD_NAME, &record, prefix, &size));
    return record_peek(span_of(prefix, size), out);
}

struct search {
    const uint8_t *volume_id;
    struct record_summary latest; /* zero until one is found */
    struct handle *directory;     /* a reference to its */
};

static void search_clear(struct search *search)
{
    handle_release(search->directory);
}

/* A record got here signed, or from the server's administrator, so it needs no second check. */
static int weigh_volume(struct handle *root, const char *name, struct handle *entry, void *argument)
{
    struct search *search = argument;
    struct record_summary summary;

    (void)root;
    if (!handle_is_directory(entry) || reserved_is_name(name))
        return 0;
    int result = epochs_peek_record(entry, &summary);
    if (result == -ENOENT || result == -ESTALE || result == -EBADMSG || result == -EPROTONOSUPPORT)
        return 0;
    TRY(result);
    if (memcmp(summary.volume_id, search->volume_id, VOLUME_ID_BYTES) == 0 &&
        record_is_later(&summary, &search->latest)) {
        handle_release(search->directory);
        search->directory = handle_hold(entry);
        search->latest = summary;
    }
    return 0;
}

static int search_export(struct search *search)
{
    AUTO(handle_release) struct handle *root = NULL;
    int result = -ENOENT;
    AS_SERVER;

    TRY(below_lookup(export_current()->temp_dir, "..", NULL, &root));
    /* A listing fails if someone deletes a volume under it. */
    for (unsigned round = 0; round < LISTING_ROUNDS_MAX && (result == -ENOENT || result == -ESTALE);
         round++)
        result = below_list(root, weigh_volume, search);
    return result == 0 || result == -ENOMEM ? result : -EIO;
}

int epochs_find_latest(const uint8_t volume_id[VOLUME_ID_BYTES], struct handle **directory)
{
    SCOPED(search_clear) struct search search = {.volume_id = volume_id};

    TRY(search_export(&search));
    *directory = TAKE(search.directory);
    return 0;
}

/* Needs the records' lock. Gives the epoch, or zero if no record has this id. */
static int reload(const uint8_t *volume_id)
{
    SCOPED(search_clear) struct search search = {.volume_id = volume_id};

    TRY(search_export(&search));
    set_epoch(volume_id, search.latest.epoch);
    return (int)search.latest.epoch;
}

static bool try_to_enter(struct epoch_pass *pass, const struct header *header)
{
    WITH_LOCK(&table_lock);
    struct known_volume *volume = find(header->volume_id);

    if (!volume || !volume->epoch || volume->epoch != header->epoch)
        return false;
    pass->volume = volume;
    pass->ticket = ++last_ticket;
    DL_APPEND(volume->passes, pass);
    return true;
}

int epochs_enter(struct epoch_pass *pass, const struct header *header)
{
    if (try_to_enter(pass, header))
        return 0;

    /* The volume may be new to this process, or have been restored under it. */
    WITH_LOCK(&records_lock);
    TRY(reload(header->volume_id));
    return try_to_enter(pass, header) ? 0 : -EWRONGEPOCH;
}

void epochs_leave(struct epoch_pass *pass)
{
    if (!pass->volume)
        return;

    WITH_LOCK(&table_lock);
    DL_DELETE(pass->volume->passes, pass);
    pass->volume = NULL;
    pthread_cond_broadcast(&pass_left);
}

void epochs_drain(const uint8_t volume_id[VOLUME_ID_BYTES])
{
    WITH_LOCK(&table_lock);
    const struct known_volume *volume = find(volume_id);
    const uint64_t ticket = last_ticket;

    while (volume && volume->passes && volume->passes->ticket <= ticket)
        pthread_cond_wait(&pass_left, &table_lock);
}

void epochs_forget(const uint8_t volume_id[VOLUME_ID_BYTES])
{
    WITH_LOCK(&records_lock);

    set_epoch(volume_id, 0);
}

int epochs_check_unused(const uint8_t volume_id[VOLUME_ID_BYTES])
{
    WITH_LOCK(&records_lock);
    int epoch = reload(volume_id);

    return epoch > 0 ? -EPERM : epoch;
}

static void raise_epoch(const uint8_t *volume_id, uint32_t epoch)
{
    WITH_LOCK(&table_lock);
    struct known_volume *volume = find(volume_id);

    if (volume && volume->epoch < epoch)
        volume->epoch = epoch;
}

int epochs_advance(const uint8_t volume_id[VOLUME_ID_BYTES], uint32_t epoch, int (*store)(void *),
                   void *argument)
{
    WITH_LOCK(&records_lock);

    int result = store(argument);

    /* After a failure either record may be in place, so the next update reads it. */
    if (result < 0)
        set_epoch(volume_id, 0);
    else
        raise_epoch(volume_id, epoch);
    return result;
}

#include "client-module/volume/read/strays.h"

#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/read/buckets.h"
#include "common/clock.h"
#include "common/log.h"
#include "format/stage.h"
#include <limits.h>
#include <stdio.h>

enum {
    SWEEP_INTERVAL_S = 60,
    POSITION_DIGITS = 16,
};

static bool claim_sweep(struct object *directory)
{
    int64_t now_ns = clock_now_ns();
    WITH_LOCK(&directory->volume->lock);

    if (directory->draft || !directory->fh.size || directory->volume->leases.burst ||
        directory->volume->snapshot || offline_is_on())
        return false;
    if (directory->swept_ns && now_ns - directory->swept_ns < SWEEP_INTERVAL_S * NS_PER_S)
        return false;
    directory->swept_ns = now_ns;
    return true;
}

void sweep_start(struct sweep *sweep, struct object *directory)
{
    struct nfs_fh fh = object_handle(directory);

    sweep->call = claim_sweep(directory) ? nfs_call_new(directory->volume->store.client, 0) : NULL;
    if (!sweep->call)
        return;
    nfs_putfh(sweep->call, &fh);
    sweep->lease = lease_request_of(directory->volume, NULL, WISH_READ_AHEAD);
    nfs_getxattr(sweep->call, sweep->lease.key, &sweep->header_before);
    nfs_readdir(sweep->call, 0, &sweep->stored);
    nfs_getxattr(sweep->call, sweep->lease.key, &sweep->header_after);
    nfs_call_send(sweep->call);
}

void sweep_close(struct sweep *sweep)
{
    if (sweep->call)
        nfs_call_free(TAKE(sweep->call));
}

/* False when in doubt. */
static bool is_stray(struct view *view, const char *name)
{
    const size_t digits = (size_t)2 * NAME_HASH_BYTES;
    char leading[POSITION_DIGITS + 1] = "";
    struct bucket_reader entries;
    struct dir_bucket bucket;
    struct dir_entry entry;
    uint64_t position;

    if (strncmp(name, RESERVED_NAME_PREFIX, strlen(RESERVED_NAME_PREFIX)) == 0 ||
        strcmp(name, QUARANTINE_NAME) == 0)
        return false;
    if (strspn(name, "0123456789abcdef") != digits || name[digits])
        return true;
    memcpy(leading, name, POSITION_DIGITS);
    position = strtoull(leading, NULL, 16);
    if (directory_locate(view, position, &bucket) < 0 || bucket_open(bucket.block, &entries) < 0)
        return false;
    while (bucket_next(&entries, &entry) > 0)
        if (entry.position == position)
            return false;
    return true;
}

static void log_stray(struct object *directory, const char *name)
{
    char path[1024];
    char place[sizeof path + NAME_MAX + 32];

    (void)snprintf(place, sizeof place, "%s/: the server keeps \"%.255s\" here",
                   object_path(directory, path, sizeof path), name);
    log_about(LOG_LEVEL_WARNING,
              (struct log_subject){NULL, place, store_alias_of(directory->id).text},
              "a stored file in this directory is not part of the volume; ask the server's "
              "administrator to move it out");
}

void sweep_finish(struct sweep *sweep, struct view *view)
{
    struct nfs_entry entry;

    if (!sweep->call || nfs_call_wait(sweep->call) < 0 ||
        lease_request_read(&sweep->lease, &sweep->header_before) < 0 ||
        lease_request_read(&sweep->lease, &sweep->header_after) < 0 ||
        !span_equal(sweep->header_before, view->version->stored) ||
        !span_equal(sweep->header_after, view->version->stored))
        return;
    lease_accept(view->object, &sweep->lease);
    for (size_t i = 0; i < sweep->stored.count && nfs_entries_next(&sweep->stored, &entry) == 0;
         i++)
        if (is_stray(view, entry.name))
            log_stray(view->object, entry.name);
}

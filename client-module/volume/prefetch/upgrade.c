#include "client-module/volume/prefetch/upgrade.h"

#include "common/clock.h"

#include <sys/param.h>

#define MISSES_KEPT_NS NS_PER_S

enum {
    MISSES_TOLERATED = 3,
    OBJECTS_AT_FIRST = 32, /* and four times as many after each further miss */
    QUADRUPLINGS_MAX = 3,
    LOOKS_PER_OBJECT = 8,
    OBJECTS_PER_CALL = NFS_CALL_OPS_MAX / 2,
};

struct candidate {
    struct object *object; /* held, as is the version */
    struct version *version;
    struct span answer;
    struct nfs_call *call; /* only in the first of those that it asks for */
};

static size_t count_miss(struct volume *volume)
{
    struct burst *burst = &volume->burst;
    const int64_t now_ns = clock_now_ns();
    WITH_LOCK(&volume->lock);

    burst->misses = now_ns - burst->missed_ns > MISSES_KEPT_NS ? 1 : burst->misses + 1;
    burst->missed_ns = now_ns;
    if (burst->misses <= MISSES_TOLERATED)
        return 0;
    return (size_t)OBJECTS_AT_FIRST
           << 2 * MIN(burst->misses - MISSES_TOLERATED - 1, QUADRUPLINGS_MAX);
}

static bool is_worth_asking(const struct object *object)
{
    return !object->draft && object->upgraded_in_burst != object->volume->leases.burst &&
           (object->mine || (object->version->meta.stat.st_mode & S_IWOTH) ||
            standing_edits(object->volume, object->version->meta.stat.st_mode)) &&
           lease_is_held(object, LEASE_HELD) && !lease_is_held(object, LEASE_WRITE);
}

static size_t choose(struct volume *volume, struct candidate *out, size_t room)
{
    WITH_LOCK(&volume->lock);
    struct object *object = volume->order;
    size_t count = 0;

    for (size_t looks = room * LOOKS_PER_OBJECT; object && looks && count < room; looks--) {
        object = object->prev;
        if (is_worth_asking(object)) {
            object->references++;
            object->upgraded_in_burst = volume->leases.burst;
            out[count++] = (struct candidate){object, .version = version_hold(object->version)};
        }
        if (object == volume->order)
            break;
    }
    return count;
}

static void ask(struct candidate *first, size_t count, const char *key)
{
    first->call = nfs_call_new(first->object->volume->store.client, 0);
    if (!first->call)
        return;
    for (struct candidate *each = first; each < first + count; each++) {
        const struct nfs_fh fh = object_handle(each->object);

        nfs_putfh(first->call, &fh);
        nfs_getxattr(first->call, key, &each->answer);
    }
    nfs_call_send(first->call);
}

/* A grant that comes with another header is left for the server to recall. */
static void take(struct candidate *first, size_t count, const struct lease_request *asked)
{
    size_t answered = 0;

    if (first->call)
        answered = nfs_call_wait(first->call) == 0 ? count : nfs_call_succeeded(first->call) / 2;
    for (struct candidate *each = first; each < first + count; each++) {
        struct lease_request request = *asked;

        if (each < first + answered && lease_request_read(&request, &each->answer) == 0 &&
            span_equal(each->answer, each->version->stored))
            lease_accept(each->object, &request);
        version_release(each->version);
        object_release(each->object);
    }
    if (first->call)
        nfs_call_free(first->call);
}

void upgrade_after_miss(struct volume *volume)
{
    const size_t room = count_miss(volume);
    AUTO_FREE struct candidate *candidates = room ? calloc(room, sizeof *candidates) : NULL;
    const struct lease_request request = lease_request_of(volume, NULL, WISH_WRITE_AHEAD);
    const size_t count = candidates && request.burst ? choose(volume, candidates, room) : 0;

    for (size_t i = 0; i < count; i += OBJECTS_PER_CALL)
        ask(&candidates[i], MIN(count - i, OBJECTS_PER_CALL), request.key);
    for (size_t i = 0; i < count; i += OBJECTS_PER_CALL)
        take(&candidates[i], MIN(count - i, OBJECTS_PER_CALL), &request);
}

#include "client-module/volume/lease/opens.h"

#include "client-module/source/server.h"
#include "client-module/volume/behind/behind.h"
#include "client-module/volume/objects.h"
#include "client-module/volume/offline/attempt.h"
#include "common/clock.h"

#include <fcntl.h>
#include <utlist.h>

/* close(2) returns before its RELEASE comes, so a file that was just closed gets a moment. */
#define RELEASE_WAIT_NS (5 * NS_PER_MS)

enum {
    OPENS_PER_ROUND = 32,
    LOCAL_LOCKS_MAX = 16, /* each costs a recall one more round trip */
};

struct volume_open {
    struct volume *volume;     /* constant */
    struct store_open *server; /* constant; of store/nfs/opens.h */
    int access;                /* constant */
    _Atomic bool is_real;
    _Atomic bool has_locked;
    _Atomic bool is_lost; /* the lock that it stood for could not be had after all */
    bool stands_for_lock; /* these two are constant once it is local */
    struct store_lock lock;

    /* Under the volume's lock. */
    unsigned references;
    struct object *object; /* held; NULL until it is opened */
    uint64_t strays;       /* the object's count at that time */
    int64_t opened_ns;
    struct volume_open *prev, *next; /* while it is local */
};

static struct volume_open *own(struct store_open *open)
{
    return (struct volume_open *)open;
}

static struct volume_open *wrap(struct volume *volume, struct store_open *server, int access)
{
    struct volume_open *open = server ? malloc(sizeof *open) : NULL;

    if (open)
        *open = (struct volume_open){volume, server, access, .references = 1};
    else if (server)
        opens_free(server);
    return open;
}

struct store_open *volume_open_new(struct store *store, int access)
{
    return (struct store_open *)wrap(volume_of(store), opens_new(store, access), access);
}

/* The functions from here to release need the volume's lock held. */

static void attach(struct volume_open *open, struct object *object)
{
    if (open->object)
        return;
    object->references++;
    open->object = object;
    open->strays = object->strays;
    object->writing_opens += (open->access & W_OK) != 0;
}

static void list_local(struct volume_open *open, struct object *object)
{
    attach(open, object);
    object->local_opens++;
    open->volume->opens.local_locks += open->stands_for_lock;
    open->opened_ns = clock_now_ns();
    DL_APPEND(open->volume->opens.local, open);
}

static void unlist(struct volume_open *open)
{
    if (!open->prev)
        return;
    DL_DELETE(open->volume->opens.local, open);
    open->prev = NULL;
    open->object->local_opens--;
    open->volume->opens.local_locks -= open->stands_for_lock;
    pthread_cond_broadcast(&open->volume->closed);
}

void open_made(struct store_open *open, struct object *object)
{
    list_local(own(open), object);
}

static void release(struct volume_open *open, bool ends)
{
    {
        WITH_LOCK(&open->volume->lock);

        if (ends)
            unlist(open);
        if (--open->references)
            return;
        if (open->object && (open->access & W_OK)) {
            open->object->writing_opens--;
            open->object->stale_opens -= open->strays != open->object->strays;
        }
    }
    opens_free(open->server);
    if (open->object)
        object_release(open->object);
    free(open);
}

void volume_open_free(struct store_open *open)
{
    if (own(open)->has_locked) {
        (void)!behind_drain(own(open)->volume); /* a close has nobody to tell */
        own(open)->object->locking_opens--;
    }
    release(own(open), true);
}

struct nfs_open *open_on_server(struct store_open *open)
{
    return open ? nfs_open_of(own(open)->server) : NULL;
}

int open_access(const struct store_open *open)
{
    return ((const struct volume_open *)open)->access;
}

struct store_object *open_object(const struct store_open *open)
{
    return &((const struct volume_open *)open)->object->base;
}

void open_note_real(struct store_open *open, struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    attach(own(open), object);
    own(open)->is_real = true;
}

bool open_locally(struct store_open *open, struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    const struct version *latest = object->draft ?: object->version;

    if (!latest || !latest->meta.stat.st_nlink || object->losses ||
        !lease_allows(object, own(open)->access & W_OK ? LEASE_WRITE : LEASE_MAY_READ))
        return false;
    list_local(own(open), object);
    return true;
}

/* NULL if out of memory. */
static struct nfs_call *send_open(struct volume_open *open)
{
    struct nfs_call *call = nfs_call_new(open->volume->store.client, 0);
    const struct nfs_fh fh = object_handle(open->object);

    if (call) {
        nfs_putfh(call, &fh);
        nfs_open_current(call, nfs_open_of(open->server), &fh);
        nfs_call_send(call);
    }
    return call;
}

static bool is_passing(int result)
{
    return result == -ETIMEDOUT || result == -ENOMEM;
}

static int finish_open(struct volume_open *open, struct nfs_call *sent)
{
    AUTO(nfs_call_free) struct nfs_call *call = sent;
    int result = call ? server_result(nfs_call_wait(call)) : -ENOMEM;

    if (is_passing(result))
        return result;
    open->is_real = result == 0;
    if (result == 0 && open->stands_for_lock)
        result = opens_lock_set(open->server, &open->lock);
    open->is_lost = result < 0 && open->stands_for_lock;
    WITH_LOCK(&open->volume->lock);

    unlist(open);
    return result;
}

static bool is_among(const struct lease_list *objects, const struct object *object)
{
    for (size_t i = 0; objects && i < objects->count; i++)
        if (memcmp(objects->items[i].id, object->id, OBJECT_ID_BYTES) == 0)
            return true;
    return !objects;
}

static size_t take_due(struct volume *volume, const struct lease_list *objects, int64_t by_ns,
                       struct volume_open **out)
{
    WITH_LOCK(&volume->lock);
    size_t count = 0;

    for (struct volume_open *open = volume->opens.local;
         open && open->opened_ns <= by_ns && count < OPENS_PER_ROUND; open = open->next) {
        if (open->object->fh.size && is_among(objects, open->object)) {
            open->references++;
            out[count++] = open;
        }
    }
    return count;
}

int opens_make_real(struct volume *volume, const struct lease_list *objects, int64_t by_ns)
{
    struct volume_open *due[OPENS_PER_ROUND];
    struct nfs_call *calls[OPENS_PER_ROUND];

    /* Or programs that keep opening files would keep this going. */
    by_ns = by_ns == INT64_MAX ? clock_now_ns() : by_ns;
    WITH_LOCK(&volume->opens.opening);

    int failure = 0;

    for (size_t count; !failure && (count = take_due(volume, objects, by_ns, due));) {
        for (size_t i = 0; i < count; i++)
            calls[i] = send_open(due[i]);
        for (size_t i = 0; i < count; i++) {
            const int result = finish_open(due[i], calls[i]);

            failure = is_passing(result) && !due[i]->is_real ? result : failure;
            release(due[i], false);
        }
    }
    return failure;
}

static bool stays_open(struct object *object)
{
    const int64_t deadline_ns = clock_now_ns() + RELEASE_WAIT_NS;
    WITH_LOCK(&object->volume->lock);

    while (object->local_opens &&
           cond_wait_until(&object->volume->closed, &object->volume->lock, deadline_ns))
        continue;
    return object->local_opens;
}

int opens_keep_alive(struct object *object)
{
    struct lease_name name = {.number = 0};

    if (!object || offline_is_on() || !stays_open(object))
        return 0;
    TRY(behind_await_handle(object));
    memcpy(name.id, object->id, OBJECT_ID_BYTES);
    return opens_make_real(object->volume, &(struct lease_list){&name, 1, 1}, INT64_MAX);
}

struct object *opens_begin_loss(struct object *object)
{
    if (!object)
        return NULL;
    WITH_LOCK(&object->volume->lock);

    object->losses++;
    return object;
}

void opens_end_loss(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    object->losses--;
}

static int need_real(struct volume_open *open)
{
    if (open->is_real)
        return 0;
    TRY(behind_await_handle(open->object));
    WITH_LOCK(&open->volume->opens.opening);

    return open->is_real ? 0 : finish_open(open, send_open(open));
}

/* Whoever takes the lock next must find all that was done under it. */
int volume_lock_set(struct store_open *open, const struct store_lock *lock)
{
    if (lock->type == F_UNLCK && !own(open)->is_real && !volume_lock_held(open, lock->owner))
        return 0;
    TRY(need_real(own(open)));
    if (lock->type != F_WRLCK)
        TRY(behind_drain(own(open)->volume));
    own(open)->object->locking_opens += !atomic_exchange(&own(open)->has_locked, true);
    return opens_lock_set(own(open)->server, lock);
}

/* Nobody else can have a lock on a file that nobody else has seen. */
static bool keep_locally(struct volume_open *holder, struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    if (object->made_in_burst != object->volume->leases.burst ||
        !lease_allows(object, LEASE_WRITE) || object->volume->opens.local_locks >= LOCAL_LOCKS_MAX)
        return false;
    list_local(holder, object);
    return true;
}

int volume_lock_keep(struct store_open *open, const struct store_lock *lock,
                     struct store_open **holder)
{
    struct volume *volume = own(open)->volume;
    struct store_open *server;

    if (!own(open)->is_real) {
        struct volume_open *local = own(volume_open_new(&volume->store, R_OK | W_OK));

        if (!local)
            return -ENOMEM;
        local->stands_for_lock = true;
        local->lock = *lock;
        if (keep_locally(local, own(open)->object)) {
            *holder = (struct store_open *)local;
            return 0;
        }
        release(local, true);
    }
    TRY(need_real(own(open)));
    TRY(opens_lock_keep(own(open)->server, lock, &server));
    *holder = (struct store_open *)wrap(volume, server, 0);
    return *holder ? 0 : -ENOMEM;
}

int volume_lock_test(struct store_open *open, struct store_lock *lock)
{
    TRY(need_real(own(open)));
    return opens_lock_test(own(open)->server, lock);
}

/* The owner may have taken it through another open, and this one be local. */
bool volume_lock_held(struct store_open *open, uint64_t owner)
{
    const struct nfs_fh fh =
        own(open)->object ? object_handle(own(open)->object) : (struct nfs_fh){0};

    return nfs_lock_held(open_on_server(open), &fh, owner);
}

/* What was written through it has gone to a copy, or is held, so more must not go to the original.
 */
bool volume_lock_lost(struct store_open *open)
{
    const struct object *object = own(open)->object;

    return own(open)->is_lost || opens_lock_lost(own(open)->server) ||
           (object && object->strays != own(open)->strays);
}

#include "client-module/volume/lease/leases.h"

#include "client-module/volume/objects.h"
#include "client-module/volume/snapshot/store.h"
#include "common/clock.h"
#include "format/stage.h"

#include <sys/param.h>

bool lease_is_held(const struct object *object, uint8_t rights)
{
    const struct leases *leases = &object->volume->leases;
    const struct lease *lease = &object->lease;

    return leases->token && lease->token == leases->token && (lease->rights & rights) == rights &&
           (!(rights & LEASE_WRITE) || (leases->burst && lease->burst == leases->burst));
}

bool lease_allows(struct object *object, uint8_t rights)
{
    struct volume *volume = object->volume;
    struct leases *leases = &volume->leases;

    if (!leases->is_on)
        return volume->snapshot && shown_snapshot_allows(object, rights);
    leases->used_ns = clock_boot_ns();
    if (leases->is_asleep) {
        leases->is_asleep = false;
        pthread_cond_signal(&leases->listener.wake);
    }
    return lease_is_held(object, rights) && leases->used_ns < leases->trusted_until_ns &&
           leases->client_epoch == nfs_client_epoch(volume->store.client);
}

void lease_list_add(struct lease_list *list, const struct lease_name *name)
{
    if (list->count == list->capacity) {
        const size_t capacity = MAX(2 * list->capacity, LEASE_NAMES_MAX);
        struct lease_name *items = reallocarray(list->items, capacity, sizeof *items);

        if (!items)
            return;
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = *name;
}

static uint64_t *given_up_of(struct leases *leases, const uint8_t *id)
{
    return &leases->given_up[(id[0] << 8 | id[1]) % GIVEN_UP_PLACES];
}

/* The object may be NULL. A change may be on its way into a batch under any write lease. */
static void give_up(struct volume *volume, struct object *object, const struct lease_name *name)
{
    struct leases *leases = &volume->leases;
    uint64_t *given_up = given_up_of(leases, name->id);
    const bool is_unsettled =
        object && (object->draft || object->local_opens ||
                   ((object->lease.rights & LEASE_WRITE) && leases->is_writer &&
                    object->lease.burst == leases->bursts && object->references));

    *given_up = MAX(*given_up, name->number);
    if (object && lease_is_held(object, LEASE_HELD))
        leases->count--;
    if (object)
        object->lease = (struct lease){0};
    lease_list_add(is_unsettled ? &leases->unsettled : &leases->returns, name);
    if (is_unsettled || leases->returns.count >= LEASE_NAMES_MAX)
        pthread_cond_signal(&leases->steward.wake);
}

static struct lease_name name_of(const struct object *object, uint64_t number)
{
    struct lease_name name = {.number = number};

    memcpy(name.id, object->id, OBJECT_ID_BYTES);
    return name;
}

void lease_give_up(struct object *object)
{
    const struct lease_name name = name_of(object, object->lease.number);

    if (lease_is_held(object, LEASE_HELD))
        give_up(object->volume, object, &name);
}

void leases_note_recall(struct volume *volume, const struct lease_name *name)
{
    struct object *object;

    HASH_FIND(hh, volume->objects, name->id, OBJECT_ID_BYTES, object);
    /* It was given back before the recall came, and has been granted again since. */
    if (object && lease_is_held(object, LEASE_HELD) && object->lease.number > name->number)
        return;
    give_up(volume, object, name);
    volume->leases.are_returns_awaited = true;
    pthread_cond_signal(&volume->leases.steward.wake);
}

void lease_drop(struct object *object)
{
    WITH_LOCK(&object->volume->lock);

    lease_give_up(object);
}

struct lease_request lease_request_of(struct volume *volume, const struct object *object,
                                      enum lease_wish wish)
{
    static const char *const keys[] = {KEY_LEASE_READ, KEY_LEASE_WRITE, KEY_AHEAD_READ,
                                       KEY_AHEAD_WRITE};
    const bool is_ahead = wish >= WISH_READ_AHEAD;
    WITH_LOCK(&volume->lock);
    const struct leases *leases = &volume->leases;
    const bool writes = leases->burst && (wish == WISH_WRITE || wish == WISH_WRITE_AHEAD);

    if (volume->snapshot)
        return (struct lease_request){.key = KEY_LEASE_READ};
    if (!leases->is_on ||
        (!is_ahead && object && lease_is_held(object, writes ? LEASE_WRITE : LEASE_HELD)))
        return (struct lease_request){.key = KEY_HEADER};
    return (struct lease_request){keys[2 * is_ahead + writes], .burst = leases->burst};
}

int lease_request_read(struct lease_request *request, struct span *value)
{
    struct reader in = reader_of(*value);

    if (strcmp(request->key, KEY_HEADER) == 0)
        return 0;
    if (lease_grant_decode(&in, &request->grant) < 0)
        return -EIO;
    *value = in.rest;
    /* Anywhere else, an empty header is damage. */
    return value->size || (strcmp(request->key, KEY_AHEAD_READ) != 0 &&
                           strcmp(request->key, KEY_AHEAD_WRITE) != 0)
               ? 0
               : VERDICT_NOT_AT_HAND;
}

void lease_accept(struct object *object, const struct lease_request *request)
{
    const struct lease_grant *grant = &request->grant;
    struct leases *leases = &object->volume->leases;
    struct lease *lease = &object->lease;

    if (!(grant->rights & LEASE_HELD) && !object->volume->snapshot)
        return;
    WITH_LOCK(&object->volume->lock);

    if (object->volume->snapshot)
        lease->rights = grant->rights;
    const bool was_held = lease_is_held(object, LEASE_HELD);

    if (!leases->token || grant->token != leases->token)
        return;
    if (!was_held && (grant->number <= *given_up_of(leases, object->id) ||
                      !(object->version || object->draft))) {
        const struct lease_name name = name_of(object, grant->number);

        give_up(object->volume, object, &name);
        return;
    }
    if (!was_held) {
        *lease = (struct lease){.token = grant->token};
        leases->count++;
    }
    lease->rights |= grant->rights;
    lease->number = MAX(lease->number, grant->number);
    if (grant->rights & LEASE_WRITE)
        lease->burst = MAX(lease->burst, request->burst);
}

#include "ganesha-fsal/lease/headers.h"

#include "format/stage.h"
#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/guard/vacated.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/lease/table.h"
#include "ganesha-fsal/lease/writers.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/role.h"

static const struct wish {
    const char *key;
    enum lease_use use;
    bool wants_lease;
    bool waits;
} wishes[] = {
    {KEY_HEADER, USE_READ, false, true},
    {KEY_LEASE_READ, USE_READ, true, true},
    {KEY_LEASE_WRITE, USE_WRITE, true, true},
    {KEY_AHEAD_READ, USE_READ_AHEAD, true, false},
    {KEY_AHEAD_WRITE, USE_WRITE_AHEAD, true, false},
};

static const struct wish *find_wish(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(wishes); i++)
        if (strcmp(key, wishes[i].key) == 0)
            return &wishes[i];
    return NULL;
}

bool headers_is_key(const char *key)
{
    return find_wish(key);
}

/* One attempt, for as long as the body is locked. */
struct reading {
    struct handle *object;
    struct handle *body;
    struct xattr_value header;
    struct guard_subject subject;
    uint8_t rights; /* that the caller could be granted, if no other lease is in the way */
};

/* A directory's body has the directory's owner and mode. */
static uint8_t rights_of(const struct reading *reading, const char *principal, bool wants_write)
{
    const bool is_directory = reading->object != reading->body;
    const fsal_accessflags_t all = FSAL_R_OK | FSAL_W_OK | (is_directory ? FSAL_X_OK : 0);
    const bool is_owner = strcmp(principal, reading->subject.identity.principal) == 0;
    uint8_t rights = LEASE_HELD;
    struct facts facts;

    if (!*reading->subject.identity.principal ||
        (!is_directory && subject_is_marked(reading->body, &reading->subject)))
        return 0;
    if (is_owner && !wants_write)
        return LEASE_HELD | LEASE_MAY_READ;
    if (below_facts(reading->body, &facts) < 0)
        return 0;
    if (role_access(reading->body, &facts, FSAL_R_OK) == 0)
        rights |= LEASE_MAY_READ;
    /* A name that is kept for a file's rules is one that a batch could not take. */
    if (wants_write && facts.links && role_of_caller() >= ROLE_MEMBER &&
        role_access(reading->body, &facts, all) == 0 &&
        (is_directory ? !vacated_has_any(reading->object)
                      : kept_count_names_here(reading->body, &facts.links) == 0 && facts.links))
        rights |= LEASE_WRITE;
    return rights;
}

static int read_locked(struct request *request, const struct wish *wish, struct reading *reading,
                       struct lease_conflict *conflict)
{
    enum lease_use use = wish->use;
    bool may_write;

    TRY(below_xattr_get(reading->body, KEY_HEADER, &reading->header));
    guard_subject_of(span_of(reading->header.bytes, reading->header.size), &reading->subject);
    if (wish->wants_lease && leases_may_grant(&may_write) && request_confirm_role() == 0)
        reading->rights =
            rights_of(reading, request->principal, may_write && use >= USE_WRITE_AHEAD);
    if (!(reading->rights & LEASE_WRITE))
        use = wish->waits ? USE_READ : USE_READ_AHEAD;
    leases_recall(handle_key(reading->body), use, 0, conflict);
    return 0;
}

static int answer(const struct wish *wish, const struct reading *reading, bool is_hidden,
                  struct xattr_value *out)
{
    struct writer value = writer_of(out->bytes, XATTR_VALUE_BYTES_MAX);
    struct lease_grant grant = {0};

    if (reading->rights && !is_hidden)
        grant = leases_grant(handle_key(reading->body), reading->subject.identity.object_id,
                             reading->rights, false);
    if (wish->wants_lease)
        lease_grant_encode(&value, &grant);
    if (!is_hidden)
        writer_copy(&value, reading->header.bytes, reading->header.size);
    out->size = value.size;
    return writer_end(&value) < 0 ? -EIO : 0;
}

/* Returns 1 if it is to be called again, and then holds no lock. */
static int try_get(struct request *request, const struct wish *wish, struct reading *reading,
                   int64_t deadline_ns, struct xattr_value *out)
{
    struct lease_conflict conflict = {0};

    lock_set_share(&request->snapshot, handle_key(reading->body));
    TRY(read_locked(request, wish, reading, &conflict));
    if (!conflict.free_ns || !wish->waits)
        return answer(wish, reading, conflict.is_hidden, out);
    lock_set_release(&request->snapshot);
    return leases_await(&conflict, deadline_ns) ?: 1;
}

int headers_get(struct handle *object, const char *key, struct xattr_value *out)
{
    const int64_t deadline_ns = clock_now_ns() + LEASE_PATIENCE_NS;
    AUTO(handle_release) struct handle *body = NULL;
    struct reading reading;
    struct request *request;
    int result;

    TRY(request_current(&request));
    TRY(writers_check_awaited(object->volume));
    TRY(reserved_body_of(object, &body));
    do {
        reading.object = object;
        reading.body = body;
        reading.rights = 0;
        result = try_get(request, find_wish(key), &reading, deadline_ns, out);
    } while (result > 0);
    if (result < 0 || body != object || !request_read_follows(request))
        lock_set_release(&request->snapshot);
    else
        request->subject = reading.subject;
    return result;
}

bool headers_lease_made(struct handle *object, struct span header, bool is_repeat,
                        struct lease_grant *out)
{
    AUTO(handle_release) struct handle *body = NULL;
    SCOPED(lock_set_release) struct lock_set lock = {0};
    struct guard_subject made;
    struct guard_subject found;
    struct xattr_value stored;
    struct request *request;

    *out = (struct lease_grant){0};
    if (reserved_body_of(object, &body) < 0)
        return false;
    lock_set_share(&lock, handle_key(body));
    if (below_xattr_get(body, KEY_HEADER, &stored) < 0)
        return false;
    guard_subject_of(header, &made);
    guard_subject_of(span_of(stored.bytes, stored.size), &found);
    /* Nothing in a repeated manifest has been checked. */
    if (span_equal(header, span_of(stored.bytes, stored.size)) &&
        (!is_repeat || (request_current(&request) == 0 &&
                        strcmp(found.identity.principal, request->principal) == 0 &&
                        !subject_is_marked(body, &found))))
        *out = leases_grant(handle_key(body), made.identity.object_id,
                            LEASE_HELD | LEASE_WRITE | LEASE_MAY_READ, !is_repeat);
    return memcmp(made.identity.object_id, found.identity.object_id, OBJECT_ID_BYTES) == 0;
}

int headers_recall(struct handle *object)
{
    const int64_t deadline_ns = clock_now_ns() + LEASE_PATIENCE_NS;
    struct guard_subject subject;

    TRY(subject_of_body(object, &subject));
    if (!subject_is_marked(object, &subject)) /* so nobody can hold others up with this */
        return 0;
    for (;;) {
        struct lock_set lock = {0};
        struct lease_conflict conflict = {0};

        lock_set_add(&lock, handle_key(object));
        lock_set_take(&lock, LOCK_ALONE);
        leases_recall(handle_key(object), USE_WRITE, NO_MOUNT, &conflict);
        lock_set_release(&lock);
        if (!conflict.free_ns)
            return 0;
        TRY(leases_await(&conflict, deadline_ns));
    }
}

#include "ganesha-fsal/rights/contributor.h"

#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/transaction/transaction.h"

#define MARK_KEY "rtnfs.making"

enum {
    IDLE_SECONDS = 600,
    RENEW_SECONDS = 30,
};

/* UINT64_MAX without a mark. */
static uint64_t idle_seconds(struct handle *body)
{
    const uint64_t now = time(NULL);
    struct xattr_value mark;
    uint64_t then;

    if (below_xattr_get(body, MARK_KEY, &mark) < 0)
        return UINT64_MAX;
    struct reader in = reader_of(span_of(mark.bytes, mark.size));

    return reader_u64(&in, &then) < 0 ? UINT64_MAX : now - MIN(now, then);
}

static int set_mark(struct handle *body, setxattr_option4 option)
{
    const uint64_t now = htobe64(time(NULL));

    return below_xattr_set(body, MARK_KEY, span_of(&now, sizeof now), option);
}

bool contributor_is_making(struct handle *body, const struct facts *facts)
{
    return facts->owner == op_ctx->creds.caller_uid && idle_seconds(body) < IDLE_SECONDS;
}

void contributor_note_other_writer(struct handle *body)
{
    (void)!below_xattr_remove(body, MARK_KEY);
}

static bool only_adds(const struct transaction *transaction, const struct name_change *change)
{
    if (transaction->object_count > 1 || transaction->predecessor)
        return false;
    if (!transaction->object_count) /* a new volume, or nothing */
        return true;
    const struct staged *object = transaction->objects[0];

    if (object->stage.flags & STAGE_LEAP)
        return false;
    if (transaction->created)
        return !(object->stage.flags & STAGE_SET_MODE);
    return change->kind == NAME_NONE && contributor_is_making(object->body, &object->facts);
}

int contributor_check(const struct transaction *transaction, const struct name_change *change)
{
    if (role_of_caller() == ROLE_CONTRIBUTOR && only_adds(transaction, change))
        return 0;
    return role_require(ROLE_MEMBER);
}

int contributor_note_creation(struct handle *body)
{
    if (role_of_caller() != ROLE_CONTRIBUTOR)
        return 0;
    TRY(set_mark(body, SETXATTR4_CREATE));
    return below_sync_on_ceph(body, NULL);
}

/* It replaces, so that it cannot undo a CLOSE. A failure only lets the time run out sooner. */
void contributor_note_update(struct handle *body, const struct facts *facts)
{
    if (role_of_caller() == ROLE_CONTRIBUTOR && idle_seconds(body) >= RENEW_SECONDS &&
        contributor_is_making(body, facts))
        (void)!set_mark(body, SETXATTR4_REPLACE);
}

/* Ganesha also closes files when it stops or a lease runs out, and their writers come back. */
void contributor_note_close(struct handle *file, struct state_t *state)
{
    struct request *request;

    if (request_current(&request) == 0 && request->membership.role == ROLE_CONTRIBUTOR &&
        request_operation(request)->argop == NFS4_OP_CLOSE &&
        (CALL_BELOW(file, status2, state) & FSAL_O_WRITE) &&
        below_xattr_remove(file, MARK_KEY) == 0)
        request_sync_before_reply(file);
}

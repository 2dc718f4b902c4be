/* What a reply means for its call, its slot and the session (RFC 8881 section 2.10.6). */
#include "client-module/nfs/engine.h"

#include <sys/param.h>
#include <utlist.h>

#define DELAY_FIRST_NS (10 * NS_PER_MS)
#define DELAY_MAX_NS NS_PER_S

enum {
    DELAY_DOUBLINGS_MAX = 8,
    /* Times in a row that a server may turn down a slot or session that it has just given us. */
    REFUSALS_MAX = 8,
};

void call_release_slot(struct nfs_call *call)
{
    struct nfs_client *client = call->client;

    if (call->slot == NFS_NO_SLOT)
        return;
    client->slots[call->slot].state = call->reply_lost ? SLOT_SPOILED : SLOT_FREE;
    if (client_count_slots(client, SLOT_SPOILED))
        pthread_cond_signal(&client->wake_manager);
    call->repeated |= call->reply_lost;
    call->reply_lost = false;
    call->slot = NFS_NO_SLOT;
    if (client->queue)
        pthread_cond_signal(&client->wake_dispatcher);
}

static void spoil_slot(struct nfs_call *call)
{
    struct nfs_client *client = call->client;
    int slot = call->slot;

    call_release_slot(call);
    client->slots[slot].state = SLOT_SPOILED;
    pthread_cond_signal(&client->wake_manager);
}

void call_finish(struct nfs_call *call, int error)
{
    struct nfs_client *client = call->client;

    call_release_slot(call);
    call->error = error;
    call->phase = CALL_FINISHED;
    if (!(call->flags & NFS_CALL_DETACHED)) {
        pthread_cond_signal(&call->changed);
        return;
    }
    compound_free(call);
    if (--client->detached == 0)
        pthread_cond_broadcast(&client->drained);
}

static void land(struct nfs_call *call)
{
    struct nfs_client *client = call->client;

    pacing_land(call);
    DL_DELETE(client->in_flight, call);
    if (!client->in_flight && client->phase == SESSION_NONE)
        pthread_cond_signal(&client->wake_manager);
}

static void try_again(struct nfs_call *call)
{
    if (call->abandoned) {
        call_finish(call, call->abandoned);
        return;
    }
    dispatch_enqueue(call);
    pthread_cond_signal(&call->client->wake_dispatcher);
    /* The state manager's own calls cannot wait for it, and must see that for themselves. */
    if (call->flags & NFS_CALL_RECOVERY)
        pthread_cond_signal(&call->changed);
}

static void try_later(struct nfs_call *call)
{
    int64_t delay = DELAY_FIRST_NS << MIN(call->delays, DELAY_DOUBLINGS_MAX);

    call->delays++;
    call->due_ns = clock_now_ns() + MIN(delay, DELAY_MAX_NS);
    try_again(call);
}

static void try_elsewhere(struct nfs_call *call)
{
    if (++call->refusals > REFUSALS_MAX)
        call_finish(call, -EIO);
    else
        try_again(call);
}

void call_fail(struct nfs_call *call, int error)
{
    struct nfs_client *client = call->client;
    struct nfs_link *link = call->link;

    land(call);
    if (error != RPC_BROKEN) {
        call_finish(call, error);
        return;
    }
    /* The call keeps its slot and sequence id, so the server executes it once at most. */
    call->reply_lost = true;
    call->refusals = 0;
    link->broken = true;
    pthread_cond_signal(&client->wake_manager);
    try_again(call);
    if (client->phase == SESSION_RECOVERING)
        dispatch_expire(client);
}

static void lose_session(struct nfs_client *client, bool state_revoked)
{
    bool was_recovering = client->phase == SESSION_RECOVERING;

    client->phase = SESSION_NONE;
    client->state_revoked |= state_revoked;
    pthread_cond_signal(&client->wake_manager);
    if (was_recovering)
        dispatch_expire(client);
}

/* The server did not take the sequence id, and executed nothing this time. */
static void judge_refusal(struct nfs_call *call, uint32_t status)
{
    switch (status) {
    case NFS4ERR_DELAY: /* an earlier transmission may still be running, so the slot stays */
        try_later(call);
        break;
    case NFS4ERR_BADSESSION:
    case NFS4ERR_DEADSESSION:
    case NFS4ERR_STALE_CLIENTID:
    case NFS4ERR_EXPIRED:
        lose_session(call->client, status == NFS4ERR_EXPIRED);
        call_release_slot(call);
        try_elsewhere(call);
        break;
    case NFS4ERR_BADSLOT:
    case NFS4ERR_BAD_HIGH_SLOT:
    case NFS4ERR_SEQ_MISORDERED:
    case NFS4ERR_SEQ_FALSE_RETRY:
        spoil_slot(call);
        try_elsewhere(call);
        break;
    default:
        spoil_slot(call);
        call_finish(call, nfs_errno(status));
    }
}

/* By FSAL_RTP, which alone is reached with rt-privacy. */
static bool is_handle_refused(const struct nfs_call *call)
{
    return call->client->settings.security == RPC_SEC_KRB5RT &&
           call->outcome.succeeded < call->op_count &&
           call->ops[call->outcome.succeeded].opcode == OP_PUTFH;
}

static int error_of(const struct nfs_call *call, uint32_t status)
{
    if (status == NFS4ERR_ACCESS && is_handle_refused(call)) /* from all of the volume */
        return -EKEYREVOKED;
    if (status == NFS4ERR_PERM && is_handle_refused(call)) /* from a directory above the object */
        return -EACCES;
    /* FSAL_RTP's word for an update whose number it has applied. */
    return status == NFS4ERR_BAD_COOKIE && call->outcome.succeeded < call->op_count &&
                   call->ops[call->outcome.succeeded].opcode == OP_SETXATTR
               ? -EALREADY
               : nfs_errno(status);
}

static void judge_result(struct nfs_call *call, uint32_t status)
{
    switch (status) {
    case NFS4ERR_RETRY_UNCACHED_REP:
        call->repeated = true;
        try_elsewhere(call);
        break;
    case NFS4ERR_DELAY:
    case NFS4ERR_GRACE:
        call->repeated |= compound_took_effect(call);
        call->refusals = 0;
        if (call->flags & NFS_CALL_URGENT)
            call_finish(call, -EAGAIN);
        else
            try_later(call);
        break;
    case NFS4ERR_STALE_CLIENTID:
    case NFS4ERR_EXPIRED:
        call->repeated |= compound_took_effect(call);
        lose_session(call->client, status == NFS4ERR_EXPIRED);
        try_elsewhere(call);
        break;
    default:
        call_finish(call, error_of(call, status));
    }
}

static void advance_slot(struct nfs_call *call)
{
    struct nfs_client *client = call->client;
    const nfs4_sequence_result *result = &call->outcome.sequence;

    client->slots[call->slot].sequenceid = call->sequence.sequenceid;
    call->reply_lost = false;
    call_release_slot(call);
    client->heard_ns = client->quiet_since_ns;
    if (!(call->flags & NFS_CALL_RECOVERY))
        client->served_ns = client->heard_ns;
    if (call->outcome.sequenced)
        client->slot_target = MIN(result->target_highest_slot, client->slot_count - 1) + 1;
    if (call->outcome.sequenced && result->flags & SEQ4_STATUS_ANY_STATE_REVOKED)
        lose_session(client, true);
}

static void reject(struct nfs_call *call)
{
    struct nfs_client *client = call->client;
    struct fault fault;

    fault_set(&fault, FAULT_OTHER,
              "%s sent a reply that does not fit its call; check the server's log and free space",
              client->settings.host);
    client_note_fault(client, &fault);
    call->reply_lost = true;
    call_finish(call, -EIO);
}

/* The urgent connection can be sound while a firewall has dropped the others. */
static bool shows_life(const struct nfs_call *call)
{
    for (const struct nfs_call *other = call->client->in_flight;
         other && (call->flags & NFS_CALL_URGENT); other = other->next)
        if (!(other->flags & NFS_CALL_URGENT))
            return false;
    return true;
}

void call_take_reply(struct nfs_call *call)
{
    struct nfs_client *client = call->client;
    struct rpc_reply reply;
    int error = rpc_call_wait(call->rpc, INT64_MAX, &reply);
    bool acceptable = !error && compound_decode(call, &reply) == 0;
    uint32_t status = call->outcome.status;
    WITH_LOCK(&client->lock);

    if (error) {
        call->reply_lost = true;
        call_fail(call, error);
        return;
    }
    if (shows_life(call))
        client->quiet_since_ns = clock_now_ns();
    client->answered_ns = MAX(client->answered_ns, call->sent_ns);
    pacing_answer(call, reply.wire_bytes);
    land(call);
    if (call->outcome.sequenced || (acceptable && status == NFS4ERR_RETRY_UNCACHED_REP))
        advance_slot(call);
    if (!acceptable)
        reject(call);
    else if (call->slot == NFS_NO_SLOT)
        judge_result(call, status);
    else
        judge_refusal(call, status);
}

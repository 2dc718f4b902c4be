/* The way of a call to the wire, and the wait for its end. */
#include "client-module/nfs/engine.h"

#include <string.h>
#include <sys/param.h>
#include <utlist.h>

/* The longest that an impatient caller waits on a server that answers: twice the usual grace. */
#define CALL_LIFETIME_NS (180 * NS_PER_S)

/* Longer than a server takes to restart, or holds a call about leases. */
#define AWAY_NS (5 * NS_PER_S)
#define AWAY_LOOK_NS (100 * NS_PER_MS)

bool client_has_link(const struct nfs_client *client)
{
    for (unsigned i = 0; i < NFS_LINKS_MAX; i++)
        if (client->links[i] && !client->links[i]->broken)
            return true;
    return false;
}

bool client_is_connected(const struct nfs_client *client)
{
    return client->phase == SESSION_READY && client_has_link(client);
}

bool client_is_away(const struct nfs_client *client)
{
    if (client->giving_up)
        return true;
    if (!client_is_connected(client))
        return !client->heard_ns ||
               clock_now_ns() - MAX(client->heard_ns, client->moved_ns) >= AWAY_NS;
    return client->in_flight && clock_now_ns() - client->quiet_since_ns >= AWAY_NS;
}

unsigned client_count_slots(const struct nfs_client *client, enum nfs_slot_state state)
{
    unsigned count = 0;

    for (unsigned i = 0; i < client->slot_count; i++)
        count += client->slots[i].state == state;
    return count;
}

/*
 * A spoiled slot may belong to a call that was given up and is still on its way. Nothing new starts
 * until the state manager has fenced it off, so that it cannot be executed after a later call.
 */
static int free_slot(const struct nfs_client *client, bool for_urgent)
{
    const bool keeps_some =
        !for_urgent && client->has_urgent_link && client->slot_target > 2 * NFS_URGENT_SLOTS;

    if (client->phase == SESSION_READY && client_count_slots(client, SLOT_SPOILED))
        return NFS_NO_SLOT;
    for (unsigned i = keeps_some ? NFS_URGENT_SLOTS : 0; i < client->slot_target; i++)
        if (client->slots[i].state == SLOT_FREE)
            return (int)i;
    return NFS_NO_SLOT;
}

/* The oldest call that can be sent now. Given own, it passes over those that may be overtaken. */
static struct nfs_call *next_sendable(struct nfs_client *client, const struct nfs_call *own)
{
    const bool has_slot[] = {free_slot(client, false) != NFS_NO_SLOT,
                             free_slot(client, true) != NFS_NO_SLOT};
    const int64_t now = clock_now_ns();
    const struct pacing_leaders leaders = pacing_leaders(client, now);
    struct nfs_call *call;

    if (client->phase == SESSION_NONE || !client_has_link(client))
        return NULL;
    DL_FOREACH (client->queue, call) {
        bool may_pass = client->phase == SESSION_READY || call->flags & NFS_CALL_RECOVERY;

        if (may_pass && pacing_due_ns(call, &leaders) <= now &&
            (has_slot[is_urgent(call)] || call->slot != NFS_NO_SLOT) &&
            (!own || call == own || (call->ordered && !is_urgent(own))))
            return call;
    }
    return NULL;
}

static void take_slot(struct nfs_client *client, struct nfs_call *call)
{
    struct nfs_slot *slot;

    call->slot = free_slot(client, is_urgent(call));
    slot = &client->slots[call->slot];
    slot->state = SLOT_BUSY;
    call->epoch = client->epoch;
    call->sequence = (nfs4_sequence_args){.sequenceid = slot->sequenceid + 1, .slot = call->slot};
    memcpy(call->sequence.sessionid, client->sessionid, sizeof client->sessionid);
    for (unsigned i = 0; i < client->slot_count; i++)
        if (client->slots[i].state == SLOT_BUSY)
            call->sequence.highest_slot = i;
}

static void run_reply_job(struct job *job)
{
    call_take_reply((struct nfs_call *)job);
}

/* A server may answer before it has the whole call, so the reply awaits the sender as well. */
static void note_event(struct nfs_call *call)
{
    if (--call->awaited)
        return;
    if (call->has_waiter) {
        call->phase = CALL_ARRIVED;
        pthread_cond_signal(&call->changed);
    } else {
        call->phase = CALL_TAKING_REPLY;
        call->job.run = run_reply_job;
        pool_submit(call->client->workers, &call->job);
    }
}

static void on_reply(struct rpc_call *rpc, void *context)
{
    struct nfs_call *call = context;
    WITH_LOCK(&call->client->lock);
    int64_t *fastest_ns = &call->client->totals.fastest_ns;

    (void)rpc;
    call->arrived_ns = clock_now_ns();
    const int64_t took_ns = call->arrived_ns - call->sent_ns;

    if (!is_urgent(call))
        histogram_add(&call->client->round_trips, took_ns);
    if (!*fastest_ns || took_ns < *fastest_ns)
        *fastest_ns = took_ns;
    note_event(call);
}

/* Returns 1 once the call is sent, or 0 if there is nothing to send. A replay stays as it was. */
static int send_request(struct nfs_call *call, struct rpc_client *rpc)
{
    const struct nfs_call_limits *limits = &call->client->limits;
    struct rpc_request request;

    if (call->rpc)
        rpc_call_free(TAKE(call->rpc));
    call->outcome = (struct nfs_outcome){0};
    if (call->only_in_epoch && call->only_in_epoch != call->epoch)
        return 0;
    if (call->compose && !call->is_replay) {
        compound_clear(call);
        TRY(call->compose(call, call->context));
        if (call->error || !call->op_count)
            return call->error;
    }
    /* Linux's nfsd hangs up on a call that is too long, so it would be sent for ever. */
    if (call->op_count > limits->ops || call->payload_bytes > limits->payload_bytes)
        return -E2BIG;
    request = compound_request(call);
    request.callback = on_reply;
    request.context = call;
    TRY(rpc_call_send(rpc, &request, &call->rpc));
    return 1;
}

/* Without the lock. */
static void send_in_flight(struct job *job)
{
    struct nfs_call *call = (struct nfs_call *)job;
    const int result = send_request(call, call->link->rpc);
    WITH_LOCK(&call->client->lock);

    call->sending = false;
    if (result > 0) {
        call->client->totals.calls += !is_urgent(call) && !call->load.is_probe;
        note_event(call);
    } else {
        call_fail(call, result);
    }
}

/* Drops the lock while it sends. One full socket must not keep writes from the other links. */
static void transmit(struct nfs_client *client, struct nfs_call *call)
{
    call->is_replay = call->slot != NFS_NO_SLOT;
    if (!call->is_replay)
        take_slot(client, call);
    call->sent_ns = clock_now_ns();
    if (!client->in_flight)
        client->quiet_since_ns = call->sent_ns;
    DL_DELETE(client->queue, call);
    DL_APPEND(client->in_flight, call);
    call->phase = CALL_IN_FLIGHT;
    pacing_send(call);
    if (call->load.is_paced && client->queue) /* it is another's turn now */
        pthread_cond_signal(&client->wake_dispatcher);
    call->awaited = 2;
    call->sending = true;
    if (call->load.is_paced && call->payload_count && client->links[1]) {
        call->job.run = send_in_flight;
        pool_submit(client->senders, &call->job);
        return;
    }
    pthread_mutex_unlock(&client->lock);
    send_in_flight(&call->job);
    pthread_mutex_lock(&client->lock);
}

void dispatch_enqueue(struct nfs_call *call)
{
    struct nfs_client *client = call->client;
    struct nfs_call *before = client->queue ? client->queue->prev : NULL;

    while (before && before->serial > call->serial)
        before = before == client->queue ? NULL : before->prev;
    DL_APPEND_ELEM(client->queue, before, call);
    call->phase = CALL_QUEUED;
}

static void admit(struct nfs_client *client, struct nfs_call *call)
{
    call->serial = client->next_serial++;
    call->started_ns = clock_now_ns();
    pacing_weigh(call);
    dispatch_enqueue(call);
}

/* The state manager never transmits, since it is the one to release a sender that is stuck. */
static void start(struct nfs_client *client, struct nfs_call *call)
{
    if (call->error) {
        call_finish(call, call->error);
        return;
    }
    admit(client, call);
    if (!(call->flags & NFS_CALL_RECOVERY) && (!client->dispatching_ordered || is_urgent(call)) &&
        next_sendable(client, call) == call)
        transmit(client, call);
    else
        pthread_cond_signal(&client->wake_dispatcher);
}

void nfs_call_send(struct nfs_call *call)
{
    WITH_LOCK(&call->client->lock);

    call->ordered = true;
    start(call->client, call);
}

bool dispatch_detached(struct nfs_call *call)
{
    struct nfs_client *client = call->client;
    WITH_LOCK(&client->lock);

    if (client->detached >= NFS_DETACHED_MAX)
        return false;
    client->detached++;
    call->flags |= NFS_CALL_DETACHED;
    start(client, call);
    return true;
}

/* Nobody should wait out an outage only to say goodbye. */
static bool is_needless(const struct nfs_call *call)
{
    return is_urgent(call) && !call->client->patient && !client_has_link(call->client);
}

static bool is_impatient(const struct nfs_call *call)
{
    return (call->flags & NFS_CALL_IMPATIENT) && !(call->flags & NFS_CALL_DETACHED);
}

/* The one place that decides when a call has waited long enough. */
static int64_t deadline_of(const struct nfs_call *call)
{
    const struct nfs_client *client = call->client;
    bool is_recovery = call->flags & NFS_CALL_RECOVERY;
    int64_t timeout_ns = is_recovery ? NFS_TIMEOUT_NS : client->timeout_ns;

    if (client->stopping || (is_impatient(call) && client_is_away(client)))
        return 0;
    if (is_recovery && call->phase == CALL_QUEUED &&
        (client->phase == SESSION_NONE || !client_has_link(client)))
        return 0;
    if (!is_recovery && ((client->patient && !client->soft) || call->flags & NFS_CALL_DETACHED))
        return INT64_MAX;
    if (!is_recovery && (client->giving_up || is_needless(call)))
        return 0;
    return MIN(MAX(call->started_ns, MAX(client->heard_ns, client->moved_ns)) + timeout_ns,
               call->started_ns + MAX(CALL_LIFETIME_NS, timeout_ns));
}

/* A call in flight ends with its connection. The other calls on that one are replayed. */
static void abandon(struct nfs_call *call, int error)
{
    call->abandoned = error;
    if (call->phase == CALL_QUEUED) {
        DL_DELETE(call->client->queue, call);
        flow_refund(&call->client->flow, &call->load);
        pthread_cond_signal(&call->client->wake_dispatcher); /* it may have had the turn */
        call_finish(call, error);
    } else if (call->phase == CALL_IN_FLIGHT) {
        rpc_client_break(call->link->rpc);
    }
}

/* One who is leaving must not wait out the time-out again for each call that is still to come. */
static void time_out(struct nfs_call *call)
{
    struct nfs_client *client = call->client;
    struct fault fault;

    if (!(call->flags & NFS_CALL_RECOVERY) && !client->stopping && !is_needless(call) &&
        !(is_impatient(call) && client_is_away(client))) {
        client->giving_up |= !client->patient;
        fault_set(&fault, FAULT_UNREACHABLE,
                  "%s did not answer in time; check the server and network, or raise timeo=",
                  client->settings.host);
        if (!client->in_trouble)
            client_note_fault(client, &fault);
    }
    abandon(call, -ETIMEDOUT);
}

static void expire_list(struct nfs_call *list, int64_t now)
{
    struct nfs_call *call;
    struct nfs_call *following;

    DL_FOREACH_SAFE (list, call, following) {
        if (deadline_of(call) <= now)
            time_out(call);
        else
            pthread_cond_signal(&call->changed);
    }
}

void dispatch_expire(struct nfs_client *client)
{
    int64_t now = clock_now_ns();

    expire_list(client->queue, now);
    expire_list(client->in_flight, now);
}

void dispatch_expire_senders(struct nfs_client *client)
{
    int64_t now = clock_now_ns();
    struct nfs_call *call;

    DL_FOREACH (client->in_flight, call)
        if (call->sending && !call->abandoned && deadline_of(call) <= now)
            time_out(call);
}

static int await_finish(struct nfs_client *client, struct nfs_call *call)
{
    call->has_waiter = true;
    if (call->phase == CALL_NEW)
        start(client, call);
    while (call->phase != CALL_FINISHED) {
        int64_t deadline = deadline_of(call);

        if (call->phase == CALL_ARRIVED) {
            call->phase = CALL_TAKING_REPLY;
            pthread_mutex_unlock(&client->lock);
            call_take_reply(call);
            pthread_mutex_lock(&client->lock);
        } else if (call->abandoned || (deadline == INT64_MAX && !is_impatient(call))) {
            pthread_cond_wait(&call->changed, &client->lock);
        } else if (deadline <= clock_now_ns()) {
            time_out(call);
        } else {
            cond_wait_until(&call->changed, &client->lock,
                            is_impatient(call) ? MIN(deadline, clock_now_ns() + AWAY_LOOK_NS)
                                               : deadline);
        }
    }
    return call->error;
}

int nfs_call_wait(struct nfs_call *call)
{
    WITH_LOCK(&call->client->lock);

    return await_finish(call->client, call);
}

int nfs_call_run(struct nfs_call *call)
{
    return nfs_call_wait(call);
}

void nfs_call_free(struct nfs_call *call)
{
    if (!call)
        return;
    if (call->ordered) {
        WITH_LOCK(&call->client->lock);

        await_finish(call->client, call);
    }
    compound_free(call);
}

/* A lone SEQUENCE renews the lease, and shows whether the server is still there and how far. */
static int64_t renew_when_due(struct nfs_client *client, int64_t now)
{
    int64_t due = MAX(client->heard_ns, client->renewed_ns) + client->renewal_interval_ns;
    struct nfs_call *call;

    due = MIN(due, client->flow.probe_ns ?: due);
    if (due > now && !client->renewal_wanted)
        return due;
    client->flow.probe_ns = 0;
    client->renewal_wanted = false;
    client->renewed_ns = now;
    if (!client_is_connected(client) || client->detached > NFS_DETACHED_MAX)
        return now;
    call = nfs_call_new(client, NFS_CALL_DETACHED | NFS_CALL_PROBE);
    if (call) {
        client->detached++;
        admit(client, call);
    }
    return now;
}

/* Only one that has never been sent, since the server may have acted on any other. */
static void drop_unwanted(struct nfs_client *client)
{
    struct nfs_call *call;
    struct nfs_call *following;

    DL_FOREACH_SAFE (client->queue, call, following)
        if (call->load.is_paced && !call->sent_ns && call->demand.is_dropped &&
            *call->demand.is_dropped)
            abandon(call, -ECANCELED);
}

static void idle(struct nfs_client *client)
{
    const int64_t now = clock_now_ns();
    int64_t until = renew_when_due(client, now);
    const struct pacing_leaders leaders = pacing_leaders(client, now);
    const struct nfs_call *call;

    DL_FOREACH (client->queue, call) {
        const int64_t due_ns = call->due_ns > now ? call->due_ns : pacing_due_ns(call, &leaders);

        if (due_ns > now)
            until = MIN(until, due_ns);
    }
    /* A call may have come due since the dispatcher last looked. */
    if (!next_sendable(client, NULL))
        cond_wait_until(&client->wake_dispatcher, &client->lock, until);
}

void *dispatcher_run(void *argument)
{
    struct nfs_client *client = argument;
    WITH_LOCK(&client->lock);

    while (!client->stopping) {
        drop_unwanted(client);
        struct nfs_call *call = next_sendable(client, NULL);

        if (!call) {
            idle(client);
            continue;
        }
        client->dispatching_ordered = call->ordered;
        transmit(client, call);
        client->dispatching_ordered = false;
    }
    return NULL;
}

/* The state manager: a thread that keeps the connections, their contexts and the session alive. */
#include "client-module/nfs/engine.h"
#include "common/log.h"

#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <utlist.h>

#define TICK_NS (500 * NS_PER_MS)
#define SILENCE_NS (20 * NS_PER_S) /* with the wait for a renewal, under 30 seconds */
#define OVERTAKEN_NS (60 * NS_PER_S)
#define RETRY_FIRST_NS (25 * NS_PER_MS)
#define RETRY_MAX_NS (2 * NS_PER_S)
#define REPLACEMENT_INTERVAL_NS (2 * NS_PER_S)
#define ADDITION_PAUSE_NS (60 * NS_PER_S)

enum {
    FRUITLESS_MENDS_MAX = 5
};

struct state_manager {
    struct nfs_client *client;
    int64_t pause_ns;         /* between attempts; grows until the server has served a call */
    unsigned fruitless_mends; /* that worked, since then */
    int64_t mended_ns;
    int64_t inspected_ns;
    int64_t replaced_ns;
    int64_t may_add_ns; /* a link, since one could not be made or has broken */
};

static bool is_added(const struct nfs_client *client, unsigned index)
{
    return index >= client->link_count && index != NFS_URGENT_LINK;
}

static bool is_missing(const struct nfs_client *client, unsigned index)
{
    return !client->links[index] &&
           (index == NFS_URGENT_LINK ? client->has_urgent_link : index < client->link_count);
}

/* A command reports its own failure, so only a mount, which is patient, logs. */
void client_note_fault(struct nfs_client *client, const struct fault *fault)
{
    bool known = client->in_trouble && strcmp(fault->text, client->totals.last_fault.text) == 0;

    if (!known && client->patient)
        log_warning("%s", fault->text);
    client->totals.last_fault = *fault;
    client->fault_ns = clock_now_ns();
    client->in_trouble = true;
}

static void retire(struct nfs_client *client, unsigned index)
{
    struct nfs_link *link = TAKE(client->links[index]);

    if (link)
        LL_PREPEND(client->retired, link);
}

/* Calls in flight stay on the link that this one replaces. */
static int connect_link(struct nfs_client *client, unsigned index, struct fault *fault)
{
    AUTO_FREE struct nfs_link *link = calloc(1, sizeof *link);
    struct rpc_status status;

    if (!link)
        return FAIL(fault, FAULT_OTHER, "out of memory; free some");
    struct rpc_settings settings = client->settings;

    settings.is_urgent = index == NFS_URGENT_LINK;
    TRY(rpc_client_new(&settings, &link->rpc, fault));
    rpc_client_status(link->rpc, &status, NULL);

    WITH_LOCK(&client->lock);
    client->totals.ticket_expiry = status.expiry;
    client->totals.reconnects +=
        client->epoch && !client->links[index] && index < client->link_count;
    retire(client, index);
    client->links[index] = TAKE(link);
    pthread_cond_signal(&client->wake_dispatcher);
    return 0;
}

static struct nfs_link *take_unused_link(struct nfs_client *client)
{
    struct nfs_link *link;
    struct rpc_status status;
    WITH_LOCK(&client->lock);

    LL_SEARCH_SCALAR(client->retired, link, users, 0);
    if (!link)
        return NULL;
    LL_DELETE(client->retired, link);
    rpc_client_status(link->rpc, &status, NULL);
    client->totals.bytes_sent += status.bytes_sent;
    client->totals.bytes_received += status.bytes_received;
    return link;
}

static void free_unused_links(struct nfs_client *client)
{
    struct nfs_link *link;

    while ((link = take_unused_link(client))) {
        rpc_client_free(link->rpc);
        free(link);
    }
}

void state_manager_free_links(struct nfs_client *client)
{
    for (unsigned i = 0; i < COUNT_OF(client->links); i++)
        retire(client, i);
    free_unused_links(client);
}

static bool session_can_be_made(struct nfs_client *client)
{
    WITH_LOCK(&client->lock);

    return client->phase == SESSION_NONE && !client->in_flight && client_has_link(client);
}

int state_manager_mend(struct nfs_client *client, struct fault *fault)
{
    int error = 0;

    for (unsigned i = 0; i < COUNT_OF(client->links) && !error; i++)
        if (is_missing(client, i))
            error = connect_link(client, i, fault);
    if (session_can_be_made(client))
        TRY(session_establish(client, fault));
    return error;
}

/* On a slow link, one message can take longer than any time-out. */
static void notice_movement(struct nfs_client *client)
{
    for (unsigned i = 0; i < NFS_LINKS_MAX; i++) {
        const struct nfs_link *link = client->links[i];

        if (link && link->users && rpc_client_is_moving(link->rpc, 2 * TICK_NS))
            client->moved_ns = client->quiet_since_ns = clock_now_ns();
    }
}

/*
 * TCP notices a dead host, but not a server that has stopped with its connections open, or one
 * that has dropped a call and answers those sent long after it. The oldest call is the first.
 */
static void break_if_silent(struct nfs_client *client)
{
    struct nfs_call *call;
    struct fault fault;

    if (!client->in_flight || (clock_now_ns() - client->quiet_since_ns < SILENCE_NS &&
                               client->answered_ns - client->in_flight->sent_ns < OVERTAKEN_NS))
        return;
    client->quiet_since_ns = clock_now_ns();
    DL_FOREACH (client->in_flight, call)
        rpc_client_break(call->link->rpc);
    fault_set(&fault, FAULT_UNREACHABLE, "%s has stopped answering; check the server and network",
              client->settings.host);
    client_note_fault(client, &fault);
}

/* Returns whether anything is missing that can be made now. */
static bool inspect(struct state_manager *manager)
{
    struct nfs_client *client = manager->client;
    bool link_missing = false;
    WITH_LOCK(&client->lock);

    pacing_excuse(client, clock_now_ns() - manager->inspected_ns);
    manager->inspected_ns = clock_now_ns();
    notice_movement(client);
    dispatch_expire_senders(client);
    break_if_silent(client);
    flow_age(&client->flow, clock_now_ns());
    for (unsigned i = 0; i < COUNT_OF(client->links); i++) {
        struct rpc_status status = {0};
        struct fault fault;

        if (client->links[i])
            rpc_client_status(client->links[i]->rpc, &status, &fault);
        /* Within one outage, the earlier fault says more than a connection that it broke. */
        if (status.broken && !is_added(client, i) && client->served_ns >= client->fault_ns)
            client_note_fault(client, &fault);
        const bool is_broken = status.broken || (client->links[i] && client->links[i]->broken);

        if (is_broken && is_added(client, i))
            manager->may_add_ns = clock_now_ns() + RETRY_MAX_NS;
        const bool is_ageing = status.replace_at && time(NULL) >= status.replace_at;

        if (is_broken || (is_added(client, i) && (is_ageing || i >= client->flow.links)))
            retire(client, i);
        link_missing |= is_missing(client, i);
    }
    /* Waiting for an idle moment keeps the replies that other slots have cached. */
    if (client_count_slots(client, SLOT_SPOILED) && !client_count_slots(client, SLOT_BUSY))
        client->phase = SESSION_NONE;
    return link_missing || (client->phase == SESSION_NONE && !client->in_flight);
}

/* NULL means that all is well. */
static void report(struct nfs_client *client, const struct fault *fault)
{
    WITH_LOCK(&client->lock);

    if (fault) {
        client_note_fault(client, fault);
        return;
    }
    if (client->in_trouble && client->patient)
        log_info("%s is answering again", client->settings.host);
    client->in_trouble = false;
}

static bool has_given_up(struct nfs_client *client)
{
    WITH_LOCK(&client->lock);

    return client->giving_up;
}

/*
 * Linux's nfsd hangs up on a call that is too long, and may have restarted with a lower limit. Only
 * a short call, such as the renewal, can then learn that the session has gone. If the long ones
 * hold every slot, the session must be given up unasked.
 */
static void make_way_for_renewal(struct state_manager *manager)
{
    struct nfs_client *client = manager->client;
    struct nfs_call *call;
    WITH_LOCK(&client->lock);

    if (client->served_ns >= manager->mended_ns)
        manager->fruitless_mends = 0;
    if (manager->fruitless_mends < FRUITLESS_MENDS_MAX)
        return;
    DL_FOREACH (client->queue, call) {
        if (!call->payload_bytes)
            continue;
        call->due_ns = clock_now_ns() + RETRY_MAX_NS;
        if (client_count_slots(client, SLOT_BUSY) >= client->slot_target)
            client->phase = SESSION_NONE;
    }
}

static void mend(struct state_manager *manager)
{
    struct nfs_client *client = manager->client;
    struct fault fault;

    if (clock_now_ns() < manager->mended_ns + manager->pause_ns)
        return;
    make_way_for_renewal(manager);
    if (!has_given_up(client) && state_manager_mend(client, &fault) < 0)
        report(client, &fault);
    else
        manager->fruitless_mends++;
    manager->mended_ns = clock_now_ns();
    manager->pause_ns = MIN(MAX(2 * manager->pause_ns, RETRY_FIRST_NS), RETRY_MAX_NS);

    /* An idle client too must find out about a restart before the grace period ends. */
    WITH_LOCK(&client->lock);
    client->renewal_wanted = client_is_connected(client);
    pthread_cond_signal(&client->wake_dispatcher);
}

static void replace_ageing_links(struct state_manager *manager)
{
    struct nfs_client *client = manager->client;
    int error = 0;

    if (clock_now_ns() < manager->replaced_ns + REPLACEMENT_INTERVAL_NS)
        return;
    for (unsigned i = 0; i < COUNT_OF(client->links) && !error; i++) {
        struct rpc_status status;
        struct fault fault;

        if (!client->links[i] || is_added(client, i))
            continue;
        rpc_client_status(client->links[i]->rpc, &status, NULL);
        if (!status.replace_at || time(NULL) < status.replace_at)
            continue;
        /* A new link would do no good with the old ticket, and would hide what is wrong. */
        error = credentials_refresh(client->settings.credentials, &fault);
        if (!error)
            error = connect_link(client, i, &fault);
        manager->replaced_ns = clock_now_ns();
        report(client, error ? &fault : NULL);
    }
}

/* The links that the path has room for, and that are not there. */
struct additions {
    struct nfs_client *client;
    unsigned indexes[FLOW_LINKS_MAX];
    size_t count;
    _Atomic bool has_failed;
};

static void plan_additions(struct additions *additions)
{
    struct nfs_client *client = additions->client;
    WITH_LOCK(&client->lock);

    if (!client->may_add_links || !client_is_connected(client) || client->giving_up ||
        client->stopping ||
        !(client->flow.directions[NFS_UP].bytes + client->flow.directions[NFS_DOWN].bytes))
        return;
    for (unsigned i = client->link_count; i < client->flow.links; i++)
        if (!client->links[i])
            additions->indexes[additions->count++] = i;
}

static void add_link(void *context, size_t i)
{
    struct additions *additions = context;
    struct fault fault;

    if (connect_link(additions->client, additions->indexes[i], &fault) < 0)
        additions->has_failed = true;
}

/* The mount works without them, so a failure is no fault. Returns whether it has tried. */
static bool add_links(struct state_manager *manager)
{
    struct additions additions = {.client = manager->client};

    if (clock_now_ns() >= manager->may_add_ns)
        plan_additions(&additions);
    if (!additions.count)
        return false;
    pool_each(additions.count, FLOW_LINKS_MAX, add_link, &additions);
    if (additions.has_failed)
        manager->may_add_ns = clock_now_ns() + ADDITION_PAUSE_NS;
    return true;
}

static bool has_served_since(struct nfs_client *client, int64_t since_ns)
{
    WITH_LOCK(&client->lock);

    return client_is_connected(client) && client->served_ns >= since_ns;
}

static void notice_recovery(struct state_manager *manager)
{
    if (!manager->pause_ns || !has_served_since(manager->client, manager->mended_ns))
        return;
    manager->pause_ns = 0;
    report(manager->client, NULL);
}

/* Returns false when it is time to stop. */
static bool rest(struct state_manager *manager, bool needs_mending)
{
    struct nfs_client *client = manager->client;
    int64_t until = clock_now_ns() + TICK_NS;
    WITH_LOCK(&client->lock);

    if (needs_mending)
        until = MIN(until, manager->mended_ns + manager->pause_ns);
    /* A signal is missed while the state manager is at work, so look before sleeping. */
    if (!client->stopping && (needs_mending || client_is_connected(client) || client->in_flight))
        cond_wait_until(&client->wake_manager, &client->lock, until);
    return !client->stopping;
}

void *state_manager_run(void *argument)
{
    struct state_manager manager = {.client = argument, .inspected_ns = clock_now_ns()};
    bool needs_mending;

    do {
        notice_recovery(&manager);
        needs_mending = inspect(&manager);
        free_unused_links(manager.client);
        if (needs_mending)
            mend(&manager);
        else
            replace_ageing_links(&manager);
    } while ((!needs_mending && add_links(&manager)) || rest(&manager, needs_mending));
    return NULL;
}

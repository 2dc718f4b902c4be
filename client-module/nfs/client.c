#include "client-module/nfs/engine.h"
#include "common/files.h"
#include "common/text.h"

#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#define DRAIN_TIMEOUT_NS (5 * NS_PER_S)
#define LEAVING_TIMEOUT_NS (10 * NS_PER_S)

enum {
    WORKERS_MAX = 4,
    OWNER_RANDOM_BYTES = 16,
    CONNECTION_WAIT_MS = 8000,
    LOOK_MS = 5,
};

static enum rpc_security rpc_security_of(enum nfs_security security)
{
    if (security == NFS_SEC_SYS)
        return RPC_SEC_SYS;
    return security == NFS_SEC_KRB5P ? RPC_SEC_KRB5P : RPC_SEC_KRB5RT;
}

static struct nfs_client *allocate(const struct nfs_settings *settings)
{
    struct nfs_client *client = calloc(1, sizeof *client);

    if (!client)
        return NULL;
    client->settings = (struct rpc_settings){
        .host = strdup(settings->host),
        .port = settings->port,
        .program = NFS4_PROGRAM,
        .version = NFS4_VERSION,
        .security = rpc_security_of(settings->security),
    };
    client->link_count = MIN(MAX(settings->connections, 1), NFS_LINKS_MAX);
    client->may_add_links = !settings->connections;
    flow_init(&client->flow, settings->bytes_per_s);
    client->soft = settings->soft;
    client->timeout_ns = settings->timeout_ns ? settings->timeout_ns : NFS_TIMEOUT_NS;
    client->renewal_interval_ns = NS_PER_S;
    pthread_mutex_init(&client->lock, NULL);
    pthread_mutex_init(&client->state.lock, NULL);
    pthread_mutex_init(&client->state.recovery, NULL);
    pthread_cond_init(&client->wake_dispatcher, NULL);
    pthread_cond_init(&client->wake_manager, NULL);
    pthread_cond_init(&client->drained, NULL);
    return client;
}

/* The owner is random, since two mounts with one owner would cancel each other's state. */
static int prepare(struct nfs_client *client)
{
    uint8_t random[OWNER_RANDOM_BYTES];
    char digits[2 * sizeof random + 1];

    if (!client || !client->settings.host)
        return -ENOMEM;
    TRY(random_fill(random, sizeof random));
    text_hex(random, sizeof random, digits);
    TRY(text_format(client->identity.owner, sizeof client->identity.owner, "rtnfs-%s", digits));
    TRY(pool_new(WORKERS_MAX, &client->workers));
    TRY(pool_new(NFS_LINKS_MAX, &client->senders));
    TRY(thread_start(&client->dispatcher, dispatcher_run, client));
    client->has_dispatcher = true;
    return 0;
}

static int fail_to_start(struct fault *fault, int error)
{
    return FAIL(fault, FAULT_OTHER,
                "cannot start the NFS client (%s); check the limits on memory and threads",
                strerror(-error));
}

int nfs_client_new(const struct nfs_settings *settings, struct nfs_client **out,
                   struct fault *fault)
{
    AUTO(nfs_client_free) struct nfs_client *client = allocate(settings);
    int error = prepare(client);

    if (error)
        return fail_to_start(fault, error);
    if (settings->security != NFS_SEC_SYS)
        TRY(credentials_new_as(settings->unconnected_as, settings->profile, client->settings.host,
                               &client->settings.credentials, fault));
    if (!settings->unconnected_as)
        TRY(state_manager_mend(client, fault));
    error = thread_start(&client->manager, state_manager_run, client);
    if (error)
        return fail_to_start(fault, error);
    client->has_manager = true;
    *out = TAKE(client);
    return 0;
}

static void drain_and_stop(struct nfs_client *client)
{
    int64_t deadline = clock_now_ns() + DRAIN_TIMEOUT_NS;
    WITH_LOCK(&client->lock);

    while (client->detached && client_is_connected(client) && !client->giving_up &&
           cond_wait_until(&client->drained, &client->lock, deadline))
        continue;
    client->stopping = true;
    dispatch_expire(client);
    /* Neither the state manager nor the farewell is to wait for a server that has been given up. */
    for (unsigned i = 0; i < COUNT_OF(client->links) && client->giving_up; i++)
        if (client->links[i])
            rpc_client_break(client->links[i]->rpc);
    pthread_cond_signal(&client->wake_dispatcher);
    pthread_cond_signal(&client->wake_manager);
    while (client->detached)
        pthread_cond_wait(&client->drained, &client->lock);
}

void nfs_client_free(struct nfs_client *client)
{
    if (!client)
        return;
    drain_and_stop(client);
    if (client->has_manager)
        pthread_join(client->manager, NULL);
    if (client->has_dispatcher)
        pthread_join(client->dispatcher, NULL);
    if (client->senders)
        pool_free(client->senders);
    session_end(client);
    state_manager_free_links(client);
    if (client->workers)
        pool_free(client->workers);
    if (client->settings.credentials)
        credentials_free(client->settings.credentials);
    free((char *)client->settings.host);
    free(client);
}

const char *nfs_client_principal(const struct nfs_client *client)
{
    return client->settings.credentials ? credentials_principal(client->settings.credentials) : "";
}

const char *nfs_client_ticket_cache(const struct nfs_client *client)
{
    return client->settings.credentials ? credentials_cache(client->settings.credentials) : "";
}

void nfs_client_set_patient(struct nfs_client *client, bool patient)
{
    WITH_LOCK(&client->lock);

    if (!patient)
        client->timeout_ns = MIN(client->timeout_ns, LEAVING_TIMEOUT_NS);
    client->giving_up = !patient && (client->giving_up || !client_is_connected(client));
    client->patient = patient;
    dispatch_expire(client);
}

void nfs_client_give_up_if_silent(struct nfs_client *client, int64_t silent_ns)
{
    WITH_LOCK(&client->lock);

    client->giving_up |= client->in_flight && clock_now_ns() - client->quiet_since_ns >= silent_ns;
    dispatch_expire(client);
}

bool nfs_client_is_away(struct nfs_client *client)
{
    WITH_LOCK(&client->lock);

    return client_is_away(client);
}

int nfs_client_await_connection(struct nfs_client *client, struct fault *fault)
{
    const int64_t deadline_ns = clock_now_ns() + CONNECTION_WAIT_MS * NS_PER_MS;
    struct nfs_status status;

    for (nfs_client_status(client, &status); !status.connected;
         nfs_client_status(client, &status)) {
        if (status.in_trouble)
            return FAIL(fault, status.last_fault.kind, "%s", status.last_fault.text);
        if (clock_now_ns() > deadline_ns)
            return FAIL(fault, FAULT_UNREACHABLE,
                        "%s does not answer; check the server and network", client->settings.host);
        poll(NULL, 0, LOOK_MS);
    }
    return 0;
}

void nfs_client_add_urgent_link(struct nfs_client *client)
{
    WITH_LOCK(&client->lock);

    client->has_urgent_link = true;
    pthread_cond_signal(&client->wake_manager);
}

uint64_t nfs_client_epoch(const struct nfs_client *client)
{
    return client->epoch;
}

static struct rpc_status add_traffic(const struct nfs_link *link, struct nfs_status *out)
{
    struct rpc_status status;

    rpc_client_status(link->rpc, &status, NULL);
    out->bytes_sent += status.bytes_sent;
    out->bytes_received += status.bytes_received;
    return status;
}

void nfs_client_status(struct nfs_client *client, struct nfs_status *out)
{
    const struct nfs_link *link;
    WITH_LOCK(&client->lock);

    *out = client->totals;
    out->in_trouble = client->in_trouble;
    out->bytes_per_s = client->flow.limit;
    out->silent_ns = client->in_flight ? clock_now_ns() - client->quiet_since_ns : 0;
    LL_FOREACH (client->retired, link)
        add_traffic(link, out);
    for (unsigned i = 0; i < COUNT_OF(client->links); i++) {
        struct rpc_status status;

        if (!client->links[i])
            continue;
        status = add_traffic(client->links[i], out);
        out->connections += !status.broken && i != NFS_URGENT_LINK;
        out->ticket_expiry = MIN(out->ticket_expiry, status.expiry);
    }
    out->connected = out->connections && client->phase == SESSION_READY;
}

struct nfs_call_limits nfs_client_call_limits(struct nfs_client *client)
{
    WITH_LOCK(&client->lock);

    return client->limits;
}

const struct histogram *nfs_client_round_trips(const struct nfs_client *client)
{
    return &client->round_trips;
}

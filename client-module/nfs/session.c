/* Making and ending the client id and the session (RFC 8881 sections 18.35 to 18.37). */
#include "client-module/nfs/engine.h"
#include "client-module/nfs/ordinary.h"

#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#define EXCHANGE_TIMEOUT_NS (15 * NS_PER_S)
#define FAREWELL_TIMEOUT_NS (3 * NS_PER_S)
#define RENEWAL_INTERVAL_MAX_NS (5 * NS_PER_S)

enum {
    MESSAGE_BYTES = NFS_CALL_PAYLOAD_MAX + 512 * 1024,
    CACHED_REPLY_BYTES = 64 * 1024,
    UNUSED_CHANNEL_BYTES = 4096,
    /* Of a message, beside the payload of one READ or WRITE: RPC, GSS and the other operations. */
    OVERHEAD_BYTES = 2048,
    PAYLOAD_UNIT = 4096,
    /* The least that an ordinary export can be used with. */
    MESSAGE_BYTES_MIN = 2 * PAYLOAD_UNIT,
    OPERATIONS_MIN = 10,
};

/* An operation that travels outside a session. */
struct lone_op {
    nfs4_opcode opcode;
    xdrproc_t encode;
    const void *arguments;
    xdrproc_t decode; /* may be NULL */
    void *result;
};

static int decode_lone(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    const struct lone_op *lone = op->out;

    (void)call;
    return lone->decode ? reader_xdr(&reply->results, lone->decode, lone->result) : 0;
}

static struct rpc_client *any_connection(struct nfs_client *client)
{
    WITH_LOCK(&client->lock);

    for (unsigned i = 0; i < COUNT_OF(client->links); i++)
        if (client->links[i] && !client->links[i]->broken)
            return client->links[i]->rpc;
    return NULL;
}

static int run_lone(struct nfs_client *client, struct lone_op *lone, int64_t timeout_ns)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(client, NFS_CALL_SESSIONLESS);
    struct rpc_client *rpc = any_connection(client);
    struct rpc_request request;
    struct rpc_reply reply;
    int error;

    if (!call || !rpc)
        return call ? RPC_BROKEN : -ENOMEM;
    compound_add(call, (struct nfs_op){lone->opcode, decode_lone, .out = lone}, lone->encode,
                 lone->arguments);
    TRY(call->error);
    request = compound_request(call);
    TRY(rpc_call_send(rpc, &request, &call->rpc));
    error = rpc_call_wait(call->rpc, clock_now_ns() + timeout_ns, &reply);
    if (error == -ETIMEDOUT)
        rpc_client_break(rpc);
    TRY(error);
    TRY(compound_decode(call, &reply));
    return nfs_errno(call->outcome.status);
}

/* Only the server can say whether it still has our state: ids may recur after a restart. */
static int exchange_id(struct nfs_client *client)
{
    struct nfs_identity *identity = &client->identity;
    nfs4_exchange_id_args args = {.owner = identity->owner, .flags = EXCHGID4_FLAG_USE_NON_PNFS};
    nfs4_exchange_id_result result = {0};
    struct lone_op op = {OP_EXCHANGE_ID, XDR_OF(nfs4_exchange_id_args), &args,
                         XDR_OF(nfs4_exchange_id_result), &result};
    int error;

    memcpy(args.verifier, &identity->incarnation, sizeof args.verifier);
    error = run_lone(client, &op, EXCHANGE_TIMEOUT_NS);
    if (!error &&
        (!(result.flags & EXCHGID4_FLAG_CONFIRMED_R) || result.clientid != identity->clientid)) {
        WITH_LOCK(&client->lock);

        identity->clientid = result.clientid;
        identity->sequenceid = result.sequenceid;
        identity->has_session = false;
        client->epoch++;
    }
    xdr_free(op.decode, (char *)&result);
    return error;
}

/* For an operation where any answer will do. */
static int tell(struct nfs_client *client, struct lone_op *lone, int64_t timeout_ns)
{
    int error = run_lone(client, lone, timeout_ns);

    return error == RPC_BROKEN || error == -ETIMEDOUT ? error : 0;
}

/* If this is refused, the session goes with the lease. */
static int destroy_session(struct nfs_client *client, int64_t timeout_ns)
{
    struct lone_op op = {OP_DESTROY_SESSION, XDR_OF(nfs4_sessionid),
                         .arguments = client->sessionid};

    if (client->identity.has_session)
        TRY(tell(client, &op, timeout_ns));
    client->identity.has_session = false;
    return 0;
}

/* The sequence id that a spoiled slot's call would still be taken with, or zero. */
static uint32_t doubtful_sequenceid(struct nfs_client *client, unsigned slot)
{
    WITH_LOCK(&client->lock);

    return client->slots[slot].state == SLOT_SPOILED ? client->slots[slot].sequenceid + 1 : 0;
}

/*
 * A call that was given up may still arrive. Using up its sequence id makes the server take it for
 * a retry. DESTROY_SESSION is not enough: it is refused on a connection that is new to the session.
 */
static int fence_spoiled_slots(struct nfs_client *client)
{
    for (unsigned i = 0; i < client->slot_count && client->identity.has_session; i++) {
        nfs4_sequence_args args = {.sequenceid = doubtful_sequenceid(client, i),
                                   .slot = i,
                                   .highest_slot = client->slot_count - 1};
        struct lone_op op = {OP_SEQUENCE, XDR_OF(nfs4_sequence_args), .arguments = &args};

        memcpy(args.sessionid, client->sessionid, sizeof args.sessionid);
        if (args.sequenceid)
            TRY(tell(client, &op, EXCHANGE_TIMEOUT_NS));
    }
    return 0;
}

static size_t message_bytes(const nfs4_channel *channel)
{
    return MIN(channel->request_bytes, channel->reply_bytes);
}

static struct nfs_call_limits limits_of(const nfs4_channel *channel)
{
    size_t payload_bytes = MIN(message_bytes(channel) - OVERHEAD_BYTES, NFS_CALL_PAYLOAD_MAX);

    return (struct nfs_call_limits){MIN(channel->operations - 1, NFS_CALL_OPS_MAX),
                                    payload_bytes - payload_bytes % PAYLOAD_UNIT};
}

static void adopt_session(struct nfs_client *client, const nfs4_create_session_result *result)
{
    struct nfs_call *call;
    WITH_LOCK(&client->lock);

    DL_FOREACH (client->queue, call)
        call_release_slot(call);
    memset(client->slots, 0, sizeof client->slots);
    memcpy(client->sessionid, result->sessionid, sizeof client->sessionid);
    client->limits = limits_of(&result->fore);
    client->slot_count = MIN(result->fore.slots, NFS_SLOTS_MAX);
    client->slot_target = client->slot_count;
    client->phase = SESSION_RECOVERING;
}

static int create_session(struct nfs_client *client)
{
    nfs4_create_session_args args = {
        .clientid = client->identity.clientid,
        .sequenceid = client->identity.sequenceid,
        .fore = {.request_bytes = MESSAGE_BYTES,
                 .reply_bytes = MESSAGE_BYTES,
                 .cached_reply_bytes = CACHED_REPLY_BYTES,
                 .operations = NFS_CALL_OPS_MAX + 1,
                 .slots = NFS_SLOTS_MAX},
        .back = {.request_bytes = UNUSED_CHANNEL_BYTES,
                 .reply_bytes = UNUSED_CHANNEL_BYTES,
                 .operations = 2,
                 .slots = 1},
        .callback_flavour_count = 1,
    };
    nfs4_create_session_result result = {0};
    struct lone_op op = {OP_CREATE_SESSION, XDR_OF(nfs4_create_session_args), &args,
                         XDR_OF(nfs4_create_session_result), &result};
    int error = run_lone(client, &op, EXCHANGE_TIMEOUT_NS);

    if (!error && (!result.fore.slots || result.fore.operations < OPERATIONS_MIN ||
                   message_bytes(&result.fore) < MESSAGE_BYTES_MIN))
        error = -EMSGSIZE;
    if (!error) {
        client->identity.sequenceid++;
        client->identity.has_session = true;
        adopt_session(client, &result);
    }
    xdr_free(op.decode, (char *)&result);
    return error;
}

/* Also learns the lease. A server that hides its root from us is renewed as often as any needs. */
static int complete_reclaim(struct nfs_client *client)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(client, NFS_CALL_RECOVERY);
    struct nfs_limits limits = {0};
    bool_t one_fs = FALSE;
    int error;

    if (!call)
        return -ENOMEM;
    compound_add(call, (struct nfs_op){.opcode = OP_RECLAIM_COMPLETE}, XDR_OF(bool), &one_fs);
    nfs_putrootfh(call);
    nfs_limits(call, &limits);
    error = nfs_call_run(call);
    if (!nfs_call_succeeded(call) && call->outcome.status != NFS4ERR_COMPLETE_ALREADY)
        return error;

    WITH_LOCK(&client->lock);
    if (limits.lease_s)
        client->renewal_interval_ns = MIN(limits.lease_s * NS_PER_S / 3, RENEWAL_INTERVAL_MAX_NS);
    return 0;
}

/* A new incarnation tells the server to drop whatever is left of our state. */
static void disown_revoked_state(struct nfs_client *client)
{
    WITH_LOCK(&client->lock);

    client->identity.incarnation += client->state_revoked;
    client->state_revoked = false;
}

static int establish(struct nfs_client *client)
{
    disown_revoked_state(client);
    TRY(exchange_id(client));
    TRY(fence_spoiled_slots(client));
    TRY(destroy_session(client, EXCHANGE_TIMEOUT_NS));
    TRY(create_session(client));
    TRY(state_reclaim(client));
    TRY(complete_reclaim(client));
    return state_reopen(client);
}

int session_establish(struct nfs_client *client, struct fault *fault)
{
    const char *host = client->settings.host;
    int error = establish(client);
    WITH_LOCK(&client->lock);

    if (!error && client->phase == SESSION_RECOVERING) {
        client->phase = SESSION_READY;
        pthread_cond_signal(&client->wake_dispatcher);
        return 0;
    }
    client->phase = SESSION_NONE;
    if (!error || error == RPC_BROKEN || error == -ETIMEDOUT)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "%s stopped answering while an NFS session was being made; check the server",
                    host);
    if (error == -EMSGSIZE)
        return FAIL(fault, FAULT_OTHER,
                    "%s does not allow calls of %d bytes and %d operations; raise its limits", host,
                    MESSAGE_BYTES_MIN, OPERATIONS_MIN);
    if (error == -EACCES || error == -EPERM ||
        (error == -EPROTO && client->settings.security == RPC_SEC_SYS))
        return FAIL(fault, FAULT_DENIED,
                    "%s refuses this user or security flavour; check sec= and the server's users",
                    host);
    return FAIL(fault, FAULT_OTHER,
                "%s gave no NFSv4.2 session (%s); check the port and the server's log", host,
                strerror(-error));
}

void session_end(struct nfs_client *client)
{
    struct lone_op op = {OP_DESTROY_CLIENTID, XDR_OF(uint64_t),
                         .arguments = &client->identity.clientid};

    /* If these fail, the state goes with the lease. */
    if (client->identity.has_session && destroy_session(client, FAREWELL_TIMEOUT_NS) == 0)
        run_lone(client, &op, FAREWELL_TIMEOUT_NS);
}

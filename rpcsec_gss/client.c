#include "rpcsec_gss/client.h"

#include "common/clock.h"
#include "common/pool.h"
#include "rpcsec_gss/channel.h"
#include "rpcsec_gss/stream.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <time.h>
#include <uthash.h>
#include <utlist.h>

enum {
    LANES_MAX = 8,
    FAREWELL_MS = 500,
};

/* A context wraps for one thread at a time, so there are more where there is more to wrap. */
static const struct shape {
    unsigned lanes;
    unsigned calls_per_lane;
} shapes[] = {
    [RPC_SEC_KRB5RT] = {2, 256},
    [RPC_SEC_KRB5P] = {LANES_MAX, 16}, /* ntirpc silently drops calls with many more in flight */
    [RPC_SEC_SYS] = {1, 512},
};

/* A channel and the calls under it. */
struct lane {
    struct channel channel;

    /* Under the client's lock. */
    uint32_t next_sequence;
    struct rpc_call *calls; /* unanswered, in order of sequence number */
    unsigned call_count;
};

/* The owner and every call hold a reference. */
struct rpc_client {
    char peer[300];
    int fd;
    struct shape shape;
    struct lane lanes[LANES_MAX];
    pthread_t receiver;
    atomic_uint references;
    pthread_mutex_t send_lock; /* keeps records whole; never held with another */

    pthread_mutex_t lock;
    pthread_cond_t room;
    struct rpc_call *sent; /* by xid */
    uint32_t next_xid;
    unsigned next_lane;
    struct rpc_status status;
    struct fault fault;
};

/* The owner holds a reference, and so does the receiver until the call is done. */
struct rpc_call {
    struct rpc_client *client;
    struct lane *lane;
    struct call_numbers numbers;
    rpc_callback *callback;
    void *context;
    atomic_uint references;

    /* Under the client's lock. */
    bool arrived;
    bool done; /* the callback has returned too */
    pthread_cond_t changed;
    struct rpc_call *prev, *next;
    UT_hash_handle hh;

    /* The owner's, once the call has arrived. */
    struct bytes record; /* empty if the client broke */
    bool opened;
    int result;
    struct body body;
};

static void client_put(struct rpc_client *client)
{
    if (atomic_fetch_sub(&client->references, 1) > 1)
        return;
    for (unsigned i = 0; i < client->shape.lanes; i++)
        channel_clear(&client->lanes[i].channel);
    close_scoped(&client->fd);
    free(client);
}
DEFINE_AUTO(struct rpc_client, client_put)

void rpc_call_free(struct rpc_call *call)
{
    if (atomic_fetch_sub(&call->references, 1) > 1)
        return;
    client_put(call->client);
    free_public(call->record.data);
    free(call);
}

/* The receiver then finds the socket shut, and fails the calls. The first cause is kept. */
static void break_locked(struct rpc_client *client, int error)
{
    if (client->status.broken)
        return;
    client->status.broken = true;
    if (error == -EKEYREJECTED)
        fault_set(&client->fault, FAULT_KERBEROS,
                  "%s no longer accepts the security context; connect again", client->peer);
    else if (error == -EBADMSG || error == -EMSGSIZE)
        fault_set(&client->fault, FAULT_UNREACHABLE,
                  "a reply from %s is malformed or not authentic; check the network between",
                  client->peer);
    else
        fault_set(&client->fault, FAULT_UNREACHABLE,
                  "lost the connection to %s: %s; check the server and the network", client->peer,
                  stream_error(error));
    shutdown(client->fd, SHUT_RDWR);
    if (client->sent)
        stream_discard(client->fd);
    pthread_cond_broadcast(&client->room);
}

static void break_client(struct rpc_client *client, int error)
{
    WITH_LOCK(&client->lock);

    break_locked(client, error);
}

void rpc_client_break(struct rpc_client *client)
{
    break_client(client, -ECONNABORTED);
}

static void leave_lane_locked(struct rpc_call *call)
{
    DL_DELETE(call->lane->calls, call);
    call->lane->call_count--;
    pthread_cond_broadcast(&call->client->room);
}

/* Takes the call that a record answers, with the record; or with none, any call. */
static struct rpc_call *take_call(struct rpc_client *client, uint32_t xid, struct bytes *record)
{
    WITH_LOCK(&client->lock);
    struct rpc_call *call = client->sent;

    if (record) {
        client->status.bytes_received += 4 + record->size;
        HASH_FIND(hh, client->sent, &xid, sizeof xid, call);
    }
    if (!call)
        return NULL;
    HASH_DEL(client->sent, call);
    leave_lane_locked(call);
    if (record)
        call->record = (struct bytes){TAKE(record->data), record->size};
    call->arrived = true;
    return call;
}

static void finish(struct rpc_call *call)
{
    if (call->callback)
        call->callback(call, call->context);
    pthread_mutex_lock(&call->client->lock);
    call->done = true;
    pthread_mutex_unlock(&call->client->lock);
    pthread_cond_signal(&call->changed);
    rpc_call_free(call);
}

static int receive_reply(struct rpc_client *client)
{
    SCOPED(bytes_clear) struct bytes record = {0};
    struct reply_header header;
    struct rpc_call *call;
    struct reader in;

    TRY(stream_receive_record(client->fd, NO_DEADLINE, &record));
    in = reader_of(span_of(record.data, record.size));
    TRY(reply_header_decode(&in, &header));
    call = take_call(client, header.xid, &record);
    if (call)
        finish(call);
    return 0;
}

static void *receive(void *argument)
{
    struct rpc_client *client = argument;
    struct rpc_call *call;
    int result;

    do
        result = receive_reply(client);
    while (result == 0);
    break_client(client, result);
    while ((call = take_call(client, 0, NULL)))
        finish(call);
    return NULL;
}

/* The server drops a call that falls behind its window, so none may get that far ahead. */
static bool has_room(const struct rpc_client *client, const struct lane *lane)
{
    return !lane->calls ||
           (lane->call_count < client->shape.calls_per_lane &&
            lane->next_sequence - lane->calls->numbers.sequence < lane->channel.window);
}

static struct lane *choose_lane(struct rpc_client *client)
{
    for (unsigned i = 0; i < client->shape.lanes; i++) {
        struct lane *lane = &client->lanes[client->next_lane++ % client->shape.lanes];

        if (has_room(client, lane))
            return lane;
    }
    return NULL;
}

static int join_lane(struct rpc_client *client, struct rpc_call *call)
{
    struct lane *lane = NULL;
    WITH_LOCK(&client->lock);

    while (!client->status.broken && !(lane = choose_lane(client)))
        pthread_cond_wait(&client->room, &client->lock);
    if (lane && lane->next_sequence >= SEQUENCE_LIMIT)
        break_locked(client, -EKEYREJECTED);
    if (!lane || client->status.broken)
        return RPC_BROKEN;
    call->lane = lane;
    call->numbers.xid = client->next_xid++;
    call->numbers.sequence = lane->next_sequence++;
    DL_APPEND(lane->calls, call);
    lane->call_count++;
    return 0;
}

/* Hands an encoded call to the receiver, or else takes it out of its lane. */
static int publish(struct rpc_call *call, int result, size_t size, struct rpc_call **out)
{
    struct rpc_client *client = call->client;
    WITH_LOCK(&client->lock);

    if (result == -EIO)
        break_locked(client, -EKEYREJECTED);
    if (client->status.broken)
        result = RPC_BROKEN;
    if (result == 0) {
        HASH_ADD(hh, client->sent, numbers.xid, sizeof call->numbers.xid, call);
        result = call->hh.tbl ? 0 : -ENOMEM;
    }
    if (result < 0) {
        leave_lane_locked(call);
        return result;
    }
    call->references += 2;
    client->status.bytes_sent += size;
    *out = call;
    return 0;
}

static int transmit(struct rpc_client *client, struct outgoing *message)
{
    WITH_LOCK(&client->send_lock);
    int result = stream_send(client->fd, message->pieces, message->count);

    /* Nothing may follow half a record. */
    if (result < 0)
        shutdown(client->fd, SHUT_WR);
    return result;
}

static int send_call(struct rpc_client *client, enum control control,
                     const struct rpc_request *request, struct rpc_call **out)
{
    SCOPED(outgoing_clear) struct outgoing message = {0};
    AUTO(rpc_call_free) struct rpc_call *call = malloc(sizeof *call);
    int result;

    if (!call)
        return -ENOMEM;
    *call = (struct rpc_call){
        .client = client,
        .numbers.control = control,
        .callback = request->callback,
        .context = request->context,
        .references = 1,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    client->references++;
    TRY(join_lane(client, call));
    result = channel_encode(&call->lane->channel, &call->numbers, request, &message);
    TRY(publish(call, result, message.size, out));
    result = transmit(client, &message);
    if (result < 0)
        break_client(client, result);
    return 0;
}

int rpc_call_send(struct rpc_client *client, const struct rpc_request *request,
                  struct rpc_call **out)
{
    return send_call(client, CONTROL_DATA, request, out);
}

static int await(struct rpc_call *call, int64_t deadline_ns)
{
    struct rpc_client *client = call->client;
    bool in_time = true;
    WITH_LOCK(&client->lock);

    if (call->arrived && pthread_equal(pthread_self(), client->receiver))
        return 0;
    while (!call->done && in_time)
        in_time = cond_wait_until(&call->changed, &client->lock, deadline_ns);
    return call->done ? 0 : -ETIMEDOUT;
}

static int open_reply(struct rpc_call *call)
{
    int result;

    if (!call->record.data)
        return RPC_BROKEN;
    result = channel_decode(&call->lane->channel, call->numbers.sequence,
                            span_of(call->record.data, call->record.size), &call->body);
    if (result == 0 || result == -EACCES || result == -EPROTO)
        return result;
    break_client(call->client, result);
    return RPC_BROKEN;
}

int rpc_call_wait(struct rpc_call *call, int64_t deadline_ns, struct rpc_reply *out)
{
    TRY(await(call, deadline_ns));
    if (!call->opened)
        call->result = open_reply(call);
    call->opened = true;
    TRY(call->result);
    *out = (struct rpc_reply){
        .results = reader_of(call->body.xdr),
        .chunks = call->body.chunks,
        .chunk_count = call->body.chunk_count,
        .start = call->body.xdr.data,
        .wire_bytes = call->record.size,
    };
    return 0;
}

int rpc_reply_payload(struct rpc_reply *reply, size_t max, struct span *out)
{
    size_t position = reply->results.rest.data - reply->start + 4;
    uint32_t size;

    if (!reply->chunk_count || reply->chunks->position > position)
        return reader_padded(&reply->results, max, out);
    TRY(reader_u32(&reply->results, &size));
    if (reply->chunks->position < position || size > max)
        return -EBADMSG;
    *out = reply->chunks->bytes;
    reply->chunks++;
    reply->chunk_count--;
    return 0;
}

static int open_lanes(struct rpc_client *client, const struct rpc_settings *settings,
                      struct fault *fault)
{
    struct rpc_status *status = &client->status;

    for (unsigned i = 0; i < client->shape.lanes; i++) {
        struct lane *lane = &client->lanes[i];
        int64_t now = time(NULL);

        lane->next_sequence = FIRST_SEQUENCE;
        TRY(channel_open(&lane->channel, client->fd, settings, i == 0, fault));
        /* The first has the oldest ticket. By three quarters of its life, a new one is due. */
        if (i == 0 && settings->security != RPC_SEC_SYS) {
            status->expiry = now + lane->channel.lifetime_s;
            status->replace_at = now + lane->channel.lifetime_s * 3 / 4 + 1;
        }
    }
    return 0;
}

int rpc_client_new(const struct rpc_settings *settings, struct rpc_client **out,
                   struct fault *fault)
{
    AUTO(client_put) struct rpc_client *client = malloc(sizeof *client);
    /* An ordinary export of Linux's nfsd wants that by default. */
    enum stream_source source = settings->security != RPC_SEC_KRB5RT ? STREAM_RESERVED_PORT
                                : settings->is_urgent                ? STREAM_URGENT
                                                                     : STREAM_ANY_PORT;

    if (!client)
        return FAIL(fault, FAULT_OTHER, "out of memory; free some and try again");
    *client = (struct rpc_client){
        .fd = stream_connect(settings->host, settings->port, source),
        .shape = shapes[settings->security],
        .references = 1,
        .send_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .room = PTHREAD_COND_INITIALIZER,
        .next_xid = 1,
    };
    snprintf(client->peer, sizeof client->peer, "%s port %u", settings->host, settings->port);
    if (client->fd < 0)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "cannot reach %s: %s; check the host and port, and run 'rtnfs server start' "
                    "there",
                    client->peer, stream_error(client->fd));
    TRY(open_lanes(client, settings, fault));
    if (thread_start(&client->receiver, receive, client) < 0)
        return FAIL(fault, FAULT_OTHER, "cannot start a thread; raise the limit on processes");
    *out = TAKE(client);
    return 0;
}

/* A courtesy, since the server also forgets contexts by itself. Idle lanes take turns. */
static void destroy_contexts(struct rpc_client *client)
{
    int64_t deadline_ns = clock_now_ns() + FAREWELL_MS * NS_PER_MS;
    struct rpc_request request = {0};
    struct rpc_call *calls[LANES_MAX];
    unsigned count = 0;

    while (count < client->shape.lanes &&
           send_call(client, CONTROL_DESTROY, &request, &calls[count]) == 0)
        count++;
    /* Leaving before the replies would put errors in the server's log. */
    while (count--) {
        await(calls[count], deadline_ns);
        rpc_call_free(calls[count]);
    }
}

static bool is_idle(struct rpc_client *client)
{
    WITH_LOCK(&client->lock);

    return !client->status.broken && !client->sent;
}

void rpc_client_free(struct rpc_client *client)
{
    if (client->lanes[0].channel.security != RPC_SEC_SYS && is_idle(client))
        destroy_contexts(client);
    rpc_client_break(client);
    pthread_join(client->receiver, NULL);
    client_put(client);
}

void rpc_client_status(struct rpc_client *client, struct rpc_status *out, struct fault *fault)
{
    WITH_LOCK(&client->lock);

    *out = client->status;
    if (fault && out->broken)
        *fault = client->fault;
}

bool rpc_client_is_moving(const struct rpc_client *client, int64_t within_ns)
{
    return stream_is_moving(client->fd, within_ns);
}

/* Which of the calls that carry data goes next, and on which connection. */
#include "client-module/nfs/engine.h"

#include <sys/param.h>
#include <utlist.h>

enum {
    CALL_WRAPPING_BYTES = 200, /* RPC's header and the security service's, roughly */
};

void pacing_weigh(struct nfs_call *call)
{
    /* Records and ledgers are read with a count that is only their limit. */
    const bool is_data =
        call->payload_count || call->flags & (NFS_CALL_CHUNKS | NFS_CALL_DROPPABLE);
    const size_t bytes = is_data ? call->payload_bytes : 0;
    const size_t unpaced_max =
        call->demand.kind == DEMAND_AWAITED ? DEMAND_SMALL_BYTES_MAX : FLOW_REQUEST_BYTES_MIN - 1;

    call->load = (struct flow_load){
        .direction = call->payload_count ? NFS_UP : NFS_DOWN,
        .bytes = is_urgent(call) ? 0 : bytes,
        .is_paced = !is_urgent(call) && (bytes > unpaced_max || call->flags & NFS_CALL_FOLLOWS),
        .is_probe = call->flags & NFS_CALL_PROBE,
    };
    if (call->flags & NFS_CALL_FOLLOWS)
        call->load.direction = NFS_UP;
}

/* The kinds of demand take turns, so that a long pin or rekey holds a program up by one call. */
struct pacing_leaders pacing_leaders(struct nfs_client *client, int64_t now_ns)
{
    struct nfs_call *first[NFS_DIRECTIONS][DEMAND_KINDS] = {0};
    bool has_older[NFS_DIRECTIONS] = {0};
    struct pacing_leaders leaders;
    struct nfs_call *call;

    DL_FOREACH (client->queue, call) {
        struct nfs_call **place = &first[call->load.direction][call->demand.kind];

        if (call->due_ns > now_ns)
            continue;
        if (!call->load.is_paced || call->slot != NFS_NO_SLOT) {
            flow_pay(&client->flow, &call->load, now_ns);
            continue;
        }
        if (!*place && !(has_older[call->load.direction] && call->flags & NFS_CALL_FOLLOWS))
            *place = call;
        has_older[call->load.direction] = true;
    }
    for (size_t i = 0; i < NFS_DIRECTIONS; i++) {
        call = NULL;
        for (unsigned turn = 1; !call && turn <= DEMAND_KINDS; turn++)
            call = first[i][(client->served[i] + turn) % DEMAND_KINDS];
        if (call)
            flow_pay(&client->flow, &call->load, now_ns);
        leaders.calls[i] = call;
    }
    return leaders;
}

static bool is_holding(const struct nfs_client *client)
{
    const struct nfs_call *call;

    DL_FOREACH (client->in_flight, call)
        if (!is_urgent(call))
            return false;
    DL_FOREACH (client->queue, call)
        if (call->load.paid_ns > clock_now_ns())
            return client_is_connected(client);
    return false;
}

void pacing_excuse(struct nfs_client *client, int64_t elapsed_ns)
{
    struct nfs_call *call;

    if (!is_holding(client))
        return;
    client->moved_ns = clock_now_ns();
    DL_FOREACH (client->queue, call)
        call->started_ns = MIN(call->started_ns + elapsed_ns, client->moved_ns);
}

/* A call that holds a slot has had its turn, and holds up a new session until it is answered. */
int64_t pacing_due_ns(const struct nfs_call *call, const struct pacing_leaders *leaders)
{
    if (call->slot != NFS_NO_SLOT)
        return call->due_ns;
    if (call->load.is_paced && call != leaders->calls[call->load.direction])
        return INT64_MAX;
    return MAX(call->due_ns, flow_due_ns(&call->client->flow, &call->load));
}

static struct nfs_link *link_if_sound(const struct nfs_client *client, unsigned index)
{
    return client->links[index] && !client->links[index]->broken ? client->links[index] : NULL;
}

/* An urgent call takes a usual link rather than wait for its own to be made. */
static struct nfs_link *choose_link(struct nfs_client *client, const struct nfs_call *call)
{
    const unsigned first = client->next_link++ % client->link_count;
    struct nfs_link *best = is_urgent(call) ? link_if_sound(client, NFS_URGENT_LINK) : NULL;

    if (best)
        return best;
    for (unsigned i = 0; i < NFS_LINKS_MAX; i++) {
        struct nfs_link *link = link_if_sound(client, (first + i) % NFS_LINKS_MAX);

        if (link && (!best || link->bytes < best->bytes))
            best = link;
    }
    return best;
}

void pacing_send(struct nfs_call *call)
{
    struct nfs_client *client = call->client;
    const size_t written = call->payload_count ? call->payload_bytes : 0;

    call->link = choose_link(client, call);
    call->link->users++;
    call->link->bytes += call->load.bytes;
    if (call->load.is_paced)
        client->served[call->load.direction] = call->demand.kind;
    if (!is_urgent(call))
        flow_send(&client->flow, &call->load, CALL_WRAPPING_BYTES + call->encoded_size + written,
                  call->sent_ns);
}

void pacing_answer(struct nfs_call *call, size_t wire_bytes)
{
    struct nfs_client *client = call->client;
    const unsigned links = client->flow.links;

    if (!is_urgent(call))
        flow_answer(&client->flow, &call->load, wire_bytes, call->arrived_ns);
    if (client->flow.links > links)
        pthread_cond_signal(&client->wake_manager);
}

void pacing_land(struct nfs_call *call)
{
    struct nfs_client *client = call->client;

    call->link->users--;
    call->link->bytes -= call->load.bytes;
    call->link = NULL;
    if (!is_urgent(call))
        flow_land(&client->flow, &call->load);
    if (client->flow.probe_ns || (call->load.is_paced && client->queue))
        pthread_cond_signal(&client->wake_dispatcher);
}

struct nfs_pace nfs_client_pace(const struct nfs_client *client, enum nfs_direction direction)
{
    return flow_pace(&client->flow, direction);
}

#include "client-module/nfs/attributes.h"
#include "client-module/nfs/engine.h"

#include <utlist.h>

nfs4_owner state_owner(uint64_t number)
{
    /* In a session the server ignores the client id here (RFC 8881 section 18.16.3). */
    return (nfs4_owner){.length = sizeof number, .number = number};
}

void state_grant(struct nfs_grant *grant, const struct nfs_call *call, nfs4_stateid stateid)
{
    /* A seqid of zero means the latest (RFC 8881 section 8.2.2), even after a lost reply. */
    stateid.seqid = 0;
    *grant = (struct nfs_grant){stateid, call->epoch};
}

struct nfs_open *nfs_open_new(struct nfs_client *client, int access)
{
    struct nfs_open *open = malloc(sizeof *open);

    if (open)
        *open = (struct nfs_open){client, ++client->state.last_number, 1, .access = access};
    return open;
}

static int decode_open(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    u_int words[NFS4_BITMAP_WORDS_MAX];
    nfs4_open_result result = {.attributes_set.nfs4_bitmap_val = words};
    struct nfs_open *open = op->subject;

    TRY(reader_xdr(&reply->results, XDR_OF(nfs4_open_result), &result));
    if (open) {
        WITH_LOCK(&call->client->state.lock);

        state_grant(&open->grant, call, result.stateid);
        open->access = (int)op->asked;
    }
    return 0;
}

static void add_open(struct nfs_call *call, struct nfs_open *open, int access, nfs4_open_args *args)
{
    args->owner = state_owner(open ? open->number : ++call->client->state.last_number);
    args->access = (access & R_OK ? OPEN4_SHARE_ACCESS_READ : 0) |
                   (access & W_OK ? OPEN4_SHARE_ACCESS_WRITE : 0) |
                   OPEN4_SHARE_ACCESS_WANT_NO_DELEG;
    compound_add(call, (struct nfs_op){OP_OPEN, decode_open, .subject = open, .asked = access},
                 XDR_OF(nfs4_open_args), args);
}

void open_add(struct nfs_call *call, struct nfs_open *open, int access, nfs4_claim_kind claim)
{
    add_open(call, open, access, &(nfs4_open_args){.claim.kind = claim});
}

nfs4_stateid open_stateid_for(struct nfs_call *call, const struct nfs_open *open)
{
    WITH_LOCK(&open->client->state.lock);

    call->only_in_epoch = open->grant.epoch;
    return open->grant.stateid;
}

/* Returns the open's access. */
static int identify(struct nfs_open *open, const struct nfs_fh *fh)
{
    struct nfs_state *state = &open->client->state;
    WITH_LOCK(&state->lock);

    if (!open->fh.size)
        DL_APPEND(state->opens, open);
    open->fh = *fh;
    return open->access;
}

struct nfs_open *open_new_lock_holder(const struct nfs_open *open)
{
    struct nfs_open *holder = nfs_open_new(open->client, 0);

    if (holder) {
        holder->only_holds_lock = true;
        identify(holder, &open->fh);
    }
    return holder;
}

void nfs_open_current(struct nfs_call *call, struct nfs_open *open, const struct nfs_fh *fh)
{
    open_add(call, open, identify(open, fh), CLAIM_FH);
}

void nfs_create(struct nfs_call *call, const char *name, mode_t mode, struct nfs_open *open)
{
    struct attribute_buffer buffer;
    nfs4_creation creation = {
        GUARDED4, attributes_encode(NFS_SET_MODE, &(struct stat){.st_mode = mode}, &buffer)};
    nfs4_open_args args = {.creation = &creation, .claim = {CLAIM_NULL, {.name = (char *)name}}};

    add_open(call, open, open ? open->access : R_OK, &args);
}

static int decode_open_getfh(struct nfs_call *call, const struct nfs_op *op,
                             struct rpc_reply *reply)
{
    (void)call;
    TRY(reader_handle(&reply->results, op->out));
    identify(op->subject, op->out);
    return 0;
}

void nfs_open_getfh(struct nfs_call *call, struct nfs_open *open, struct nfs_fh *out)
{
    compound_add(call, (struct nfs_op){OP_GETFH, decode_open_getfh, .out = out, .subject = open},
                 NULL, NULL);
}

int decode_unused_stateid(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    nfs4_stateid useless;

    (void)call;
    (void)op;
    return reader_xdr(&reply->results, XDR_OF(nfs4_stateid), &useless);
}

static void add_close(struct nfs_call *call, nfs4_stateid stateid)
{
    nfs4_close_args args = {.stateid = stateid};

    compound_add(call, (struct nfs_op){OP_CLOSE, .decode = decode_unused_stateid},
                 XDR_OF(nfs4_close_args), &args);
}

void nfs_close_current(struct nfs_call *call)
{
    add_close(call, NFS_CURRENT_STATEID);
}

/* Nobody is told of a failure, since the server forgets the open with the lease in any case. */
static int close_on_server(const struct nfs_open *open)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(open->client, 0);

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, &open->fh);
    add_close(call, open_stateid_for(call, open));
    if (!dispatch_detached(call))
        return nfs_call_run(call);
    call = NULL;
    return 0;
}

static bool unlist_if_last(struct nfs_open *open)
{
    struct nfs_state *state = &open->client->state;
    WITH_LOCK(&state->lock);

    if (--open->references)
        return false;
    if (open->fh.size)
        DL_DELETE(state->opens, open);
    return true;
}

void open_release(struct nfs_open *open)
{
    struct nfs_state *state = &open->client->state;
    bool was_last;

    pthread_mutex_lock(&state->recovery);
    was_last = unlist_if_last(open);
    pthread_mutex_unlock(&state->recovery);
    if (!was_last)
        return;
    if (open->fh.size && open->grant.epoch)
        close_on_server(open);
    free(open);
}

void nfs_open_free(struct nfs_open *open)
{
    if (!open)
        return;
    locks_drop(open);
    open_release(open);
}

#include "client-module/nfs/compound.h"

#include <string.h>

enum {
    HEAD_BYTES = 3 * BYTES_PER_XDR_UNIT,
    SEQUENCE_BYTES = 9 * BYTES_PER_XDR_UNIT,
    FIRST_CAPACITY = 512,
};

int reader_xdr(struct reader *in, xdrproc_t decode, void *out)
{
    struct span used;
    XDR xdr;

    xdrmem_create(&xdr, (char *)in->rest.data, in->rest.size, XDR_DECODE);
    return decode(&xdr, out) ? reader_span(in, xdr_getpos(&xdr), &used) : -EBADMSG;
}

int reader_handle(struct reader *in, struct nfs_fh *out)
{
    struct span bytes;

    TRY(reader_padded(in, NFS_FH_BYTES_MAX, &bytes));
    if (!bytes.size)
        return -EBADMSG;
    *out = (struct nfs_fh){.size = bytes.size};
    memcpy(out->data, bytes.data, bytes.size);
    return 0;
}

void writer_xdr(struct writer *out, xdrproc_t encode, const void *value)
{
    XDR xdr;

    xdrmem_create(&xdr, (char *)out->data + out->size, out->capacity - out->size, XDR_ENCODE);
    if (encode(&xdr, value))
        out->size += xdr_getpos(&xdr);
    else
        out->overflowed = true;
}

static _Thread_local enum nfs_patience patience;

enum nfs_patience nfs_patience_now(void)
{
    return patience;
}

enum nfs_patience nfs_patience_set(enum nfs_patience wanted)
{
    const enum nfs_patience before = patience;

    patience = wanted;
    return before;
}

void nfs_patience_restore(const enum nfs_patience *before)
{
    patience = *before;
}

struct nfs_call *nfs_call_new(struct nfs_client *client, unsigned flags)
{
    AUTO_FREE struct nfs_call *call = calloc(1, sizeof *call);

    if (!call)
        return NULL;
    call->encoded = malloc(FIRST_CAPACITY);
    if (!call->encoded)
        return NULL;
    call->encoded_capacity = FIRST_CAPACITY;
    call->client = client;
    call->flags = flags | (patience ? NFS_CALL_IMPATIENT : 0);
    call->error = patience == NFS_NO_CALLS && !(flags & NFS_CALL_DETACHED) ? -ETIMEDOUT : 0;
    call->demand = demand_now();
    if (!(flags & NFS_CALL_DROPPABLE))
        call->demand.is_dropped = NULL;
    call->slot = NFS_NO_SLOT;
    pthread_cond_init(&call->changed, NULL);
    compound_clear(call);
    return TAKE(call);
}

void compound_clear(struct nfs_call *call)
{
    while (call->payload_count)
        free((void *)call->payloads[--call->payload_count].pieces);
    call->payload_bytes = 0;
    call->op_count = 0;
    call->encoded_size = HEAD_BYTES + (call->flags & NFS_CALL_SESSIONLESS ? 0 : SEQUENCE_BYTES);
}

void compound_free(struct nfs_call *call)
{
    compound_clear(call);
    if (call->rpc)
        rpc_call_free(call->rpc);
    pthread_cond_destroy(&call->changed);
    free(call->encoded);
    free(call);
}

void compound_fail(struct nfs_call *call, int error)
{
    if (!call->error)
        call->error = error;
}

static int append(struct nfs_call *call, nfs4_opcode opcode, xdrproc_t encode,
                  const void *arguments)
{
    size_t size = encode ? xdr_sizeof(encode, (void *)arguments) : 0;
    size_t needed = call->encoded_size + BYTES_PER_XDR_UNIT + size;
    struct writer out;

    /* Encoding fails only when something is over its cap. */
    if (encode && !size)
        return opcode == OP_SETXATTR ? -E2BIG : -ENAMETOOLONG;
    if (call->op_count == NFS_CALL_OPS_MAX)
        return -E2BIG;
    if (needed > call->encoded_capacity) {
        uint8_t *larger = realloc(call->encoded, 2 * needed);

        if (!larger)
            return -ENOMEM;
        call->encoded = larger;
        call->encoded_capacity = 2 * needed;
    }
    out = writer_of(call->encoded + call->encoded_size, needed - call->encoded_size);
    writer_u32(&out, opcode);
    if (encode)
        writer_xdr(&out, encode, arguments);
    call->encoded_size = needed;
    return writer_end(&out);
}

void compound_add(struct nfs_call *call, struct nfs_op op, xdrproc_t encode, const void *arguments)
{
    if (!call->error)
        call->error = append(call, op.opcode, encode, arguments);
    if (!call->error)
        call->ops[call->op_count++] = op;
}

void compound_attach(struct nfs_call *call, const struct iovec *pieces, size_t count)
{
    struct iovec *copy;

    if (call->error || !count)
        return;
    copy = reallocarray(NULL, count, sizeof *copy);
    if (!copy) {
        call->error = -ENOMEM;
        return;
    }
    memcpy(copy, pieces, count * sizeof *copy);
    call->payloads[call->payload_count++] = (struct rpc_payload){call->encoded_size, copy, count};
}

struct rpc_request compound_request(struct nfs_call *call)
{
    bool in_session = !(call->flags & NFS_CALL_SESSIONLESS);
    nfs4_call_head head = {.minor_version = NFS4_MINOR_VERSION,
                           .count = call->op_count + in_session};
    struct writer out = writer_of(call->encoded, call->encoded_size);

    writer_xdr(&out, XDR_OF(nfs4_call_head), &head);
    if (in_session) {
        call->sequence.cache_this =
            (call->flags & (NFS_CALL_ONCE | NFS_CALL_UNCACHEABLE)) == NFS_CALL_ONCE;
        writer_u32(&out, OP_SEQUENCE);
        writer_xdr(&out, XDR_OF(nfs4_sequence_args), &call->sequence);
    }
    return (struct rpc_request){
        .procedure = NFS_PROCEDURE_COMPOUND,
        .arguments = span_of(call->encoded, call->encoded_size),
        .payloads = call->payloads,
        .payload_count = call->payload_count,
        .chunks = call->flags & NFS_CALL_CHUNKS,
    };
}

static int decode_sequence(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    const nfs4_sequence_args *sent = &call->sequence;
    nfs4_sequence_result *result = op->out;

    TRY(reader_xdr(&reply->results, XDR_OF(nfs4_sequence_result), result));
    if (memcmp(result->sessionid, sent->sessionid, sizeof sent->sessionid) != 0 ||
        result->slot != sent->slot || result->sequenceid != sent->sequenceid)
        return -EBADMSG;
    call->outcome.sequenced = true;
    return 0;
}

/* head->count is how many results are left. Only the last may be a failure. */
static int decode_result(struct nfs_call *call, const struct nfs_op *op, nfs4_reply_head *head,
                         struct rpc_reply *reply)
{
    nfs4_result_head result;

    if (!head->count--)
        return -EBADMSG;
    TRY(reader_xdr(&reply->results, XDR_OF(nfs4_result_head), &result));
    if (result.opcode != op->opcode && (result.opcode != OP_ILLEGAL || result.status == NFS4_OK))
        return -EBADMSG;
    if (result.status == NFS4_OK)
        return op->decode ? op->decode(call, op, reply) : 0;
    if (head->count || result.status != head->status)
        return -EBADMSG;
    if (result.status == NFS4ERR_DENIED && op->decode_denial)
        TRY(op->decode_denial(call, op, reply));
    call->outcome.status = result.status;
    return 0;
}

int compound_decode(struct nfs_call *call, struct rpc_reply *reply)
{
    struct nfs_outcome *outcome = &call->outcome;
    struct nfs_op sequence = {OP_SEQUENCE, decode_sequence, .out = &outcome->sequence};
    nfs4_reply_head head;

    *outcome = (struct nfs_outcome){0};
    TRY(reader_xdr(&reply->results, XDR_OF(nfs4_reply_head), &head));
    if (head.tag_length)
        return -EBADMSG;
    if (!head.count)
        outcome->status = head.status; /* the COMPOUND was refused as a whole */
    if (!outcome->status && !(call->flags & NFS_CALL_SESSIONLESS))
        TRY(decode_result(call, &sequence, &head, reply));
    while (!outcome->status && outcome->succeeded < call->op_count) {
        TRY(decode_result(call, &call->ops[outcome->succeeded], &head, reply));
        outcome->succeeded += !outcome->status;
    }
    if (outcome->status)
        return 0;
    if (head.count || head.status != NFS4_OK || reply->chunk_count)
        return -EBADMSG;
    return reader_end(&reply->results);
}

bool compound_took_effect(const struct nfs_call *call)
{
    for (unsigned i = 0; i < call->outcome.succeeded; i++) {
        nfs4_opcode opcode = call->ops[i].opcode;

        if (opcode == OP_OPEN || opcode == OP_CREATE || opcode == OP_LINK || opcode == OP_REMOVE ||
            opcode == OP_RENAME || opcode == OP_SETXATTR)
            return true;
    }
    return false;
}

unsigned nfs_call_added(const struct nfs_call *call)
{
    return call->op_count;
}

unsigned nfs_call_succeeded(const struct nfs_call *call)
{
    return call->outcome.succeeded;
}

bool nfs_call_repeated(const struct nfs_call *call)
{
    return call->repeated;
}

int nfs_errno(uint32_t status)
{
    static const struct {
        nfs4_status status;
        int error;
    } table[] = {
        {NFS4_OK, 0},
        {NFS4ERR_PERM, -EPERM},
        {NFS4ERR_NOENT, -ENOENT},
        {NFS4ERR_NXIO, -ENXIO},
        {NFS4ERR_ACCESS, -EACCES},
        {NFS4ERR_EXIST, -EEXIST},
        {NFS4ERR_XDEV, -EXDEV},
        {NFS4ERR_NOTDIR, -ENOTDIR},
        {NFS4ERR_ISDIR, -EISDIR},
        {NFS4ERR_INVAL, -EINVAL},
        {NFS4ERR_FBIG, -EFBIG},
        {NFS4ERR_NOSPC, -ENOSPC},
        {NFS4ERR_ROFS, -EROFS},
        {NFS4ERR_MLINK, -EMLINK},
        {NFS4ERR_NAMETOOLONG, -ENAMETOOLONG},
        {NFS4ERR_NOTEMPTY, -ENOTEMPTY},
        {NFS4ERR_DQUOT, -EDQUOT},
        {NFS4ERR_STALE, -ESTALE},
        {NFS4ERR_BADHANDLE, -ESTALE},
        {NFS4ERR_NOTSUPP, -EOPNOTSUPP},
        {NFS4ERR_TOOSMALL, -ENFILE}, /* FSAL_RTP's word for it */
        {NFS4ERR_BADTYPE, -EPERM},
        {NFS4ERR_DENIED, -EAGAIN},
        {NFS4ERR_LOCKED, -EACCES},
        {NFS4ERR_FHEXPIRED, -ESTALE},
        {NFS4ERR_SHARE_DENIED, -EACCES},
        {NFS4ERR_WRONGSEC, -EACCES},
        {NFS4ERR_MINOR_VERS_MISMATCH, -EPROTONOSUPPORT},
        {NFS4ERR_NOT_SAME, NFS_CONFLICT},
        {NFS4ERR_SYMLINK, -ELOOP},
        {NFS4ERR_ATTRNOTSUPP, -EOPNOTSUPP},
        {NFS4ERR_OPENMODE, -EBADF},
        {NFS4ERR_BADOWNER, -EINVAL},
        {NFS4ERR_BADCHAR, -EINVAL},
        {NFS4ERR_BADNAME, -EINVAL},
        {NFS4ERR_BAD_RANGE, NFS_CONFLICT},
        {NFS4ERR_OP_ILLEGAL, -EOPNOTSUPP},
        {NFS4ERR_DEADLOCK, -EDEADLK},
        {NFS4ERR_FILE_OPEN, -EBUSY},
        {NFS4ERR_REQ_TOO_BIG, -E2BIG},
        {NFS4ERR_TOO_MANY_OPS, -E2BIG},
        {NFS4ERR_NOXATTR, -ENODATA},
        {NFS4ERR_XATTR2BIG, -E2BIG},
    };

    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (table[i].status == status)
            return table[i].error;
    return -EIO;
}

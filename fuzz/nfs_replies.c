#include "fuzz/nfs_replies.h"

#include "client-module/nfs/attributes.h"
#include "fuzz/fuzz.h"

#define PUT(type, ...) writer_xdr(out, XDR_OF(type), &(type){__VA_ARGS__})

static void put_value(struct writer *out, unsigned attribute)
{
    switch (attribute) {
    case FATTR4_TYPE:
    case FATTR4_LEASE_TIME:
    case FATTR4_MODE:
    case FATTR4_NUMLINKS:
        return writer_u32(out, 1);
    case FATTR4_FILEHANDLE:
    case FATTR4_OWNER:
    case FATTR4_OWNER_GROUP:
        return writer_padded(out, span_of_text("1000"));
    case FATTR4_TIME_ACCESS:
    case FATTR4_TIME_METADATA:
    case FATTR4_TIME_MODIFY:
        return PUT(nfs4_time, 1, 2);
    default:
        return writer_u64(out, 4096);
    }
}

/* Those that the bitmap at the end of the call asks for. */
static void put_attributes(struct writer *out, const struct nfs_call *call)
{
    struct reader in = reader_of(span_of(call->encoded + call->encoded_size - 8, 8));
    const uint64_t swapped = take_u64(&in);
    const uint64_t mask = swapped << 32 | swapped >> 32;
    struct writer values = scratch_writer(NFS4_ATTRIBUTES_MAX);
    u_int words[2];

    for (unsigned attribute = 0; attribute < 64; attribute++)
        if (mask >> attribute & 1)
            put_value(&values, attribute);
    PUT(nfs4_attributes, attributes_bitmap(mask, words), {values.size, (char *)values.data});
}

static void put_listing(struct writer *out, const struct nfs_call *call)
{
    writer_u64(out, 0);
    for (uint64_t cookie = 3; cookie <= 4; cookie++) {
        writer_u32(out, true);
        writer_u64(out, cookie);
        writer_padded(out, span_of_text("..a"));
        put_attributes(out, call);
    }
    writer_u32(out, false);
    writer_u32(out, true);
}

static void put_result(struct writer *out, const struct nfs_call *call, const struct nfs_op *op)
{
    u_int words[2];

    switch (op->opcode) {
    case OP_READ:
        writer_u32(out, true);
        return writer_padded(out, span_of_text("bytes"));
    case OP_GETFH:
    case OP_GETXATTR:
    case OP_READLINK:
        return writer_padded(out, span_of_text("bytes"));
    case OP_ACCESS:
        return PUT(nfs4_access_result, op->asked, op->asked);
    case OP_GETATTR:
        return put_attributes(out, call);
    case OP_READDIR:
        return put_listing(out, call);
    case OP_SEEK:
        return PUT(nfs4_seek_result, .offset = 1);
    case OP_WRITE:
        return PUT(nfs4_write_result, .count = op->asked);
    case OP_COMMIT:
        return writer_u64(out, 1);
    case OP_CREATE:
        PUT(nfs4_change, .after = 1);
        return PUT(nfs4_bitmap, 0);
    case OP_SETATTR:
        return PUT(nfs4_bitmap, 0);
    case OP_RENAME:
        PUT(nfs4_change, .after = 1);
        return PUT(nfs4_change, .after = 1);
    case OP_OPEN:
        return PUT(nfs4_open_result, .attributes_set = attributes_bitmap(1, words));
    case OP_CLOSE:
    case OP_LOCK:
    case OP_LOCKU:
        return PUT(nfs4_stateid, .seqid = 1);
    case OP_LOCKT:
        return PUT(nfs4_denial, {1, 2}, READ_LT);
    case OP_EXCHANGE_ID:
        return PUT(nfs4_exchange_id_result, .clientid = 1, .server_scope = {5, "scope"},
                   .implementation = {1, &(nfs4_implementation){.name = {4, "name"}}});
    case OP_CREATE_SESSION:
        return PUT(
            nfs4_create_session_result,
            .fore = {.request_bytes = 65536, .reply_bytes = 65536, .operations = 16, .slots = 8});
    default:
        REQUIRE(!op->decode || call->flags & NFS_CALL_SESSIONLESS);
    }
}

static uint32_t status_of(const struct nfs_op *op)
{
    return op->opcode == OP_LOCKT ? NFS4ERR_DENIED : NFS4_OK;
}

void nfs_put_reply(struct writer *out, const struct nfs_call *call)
{
    const bool in_session = !(call->flags & NFS_CALL_SESSIONLESS);
    const struct nfs_op *end = call->ops + call->op_count;

    PUT(nfs4_reply_head, status_of(end - 1), .count = call->op_count + in_session);
    if (in_session) {
        PUT(nfs4_result_head, OP_SEQUENCE, NFS4_OK);
        PUT(nfs4_sequence_result, .flags = 0);
    }
    for (const struct nfs_op *op = call->ops; op < end; op++) {
        PUT(nfs4_result_head, op->opcode, status_of(op));
        put_result(out, call, op);
    }
}

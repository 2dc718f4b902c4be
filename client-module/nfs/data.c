/* Operations on the contents of files. A stateid of zeros is the anonymous one. */
#include "client-module/nfs/ordinary.h"
#include "client-module/nfs/state.h"

#include <string.h>

static void count_payload(struct nfs_call *call, size_t size)
{
    if (size > NFS_CALL_PAYLOAD_MAX - call->payload_bytes)
        compound_fail(call, -E2BIG);
    else
        call->payload_bytes += size;
}

static int decode_read(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    uint32_t eof;

    TRY(reader_u32(&reply->results, &eof));
    call->outcome.at_eof = eof;
    return rpc_reply_payload(reply, op->asked, op->out);
}

void nfs_read(struct nfs_call *call, uint64_t offset, uint32_t count, struct span *out)
{
    nfs4_read_args args = {.extent = {offset, count}};

    call->flags |= NFS_CALL_UNCACHEABLE;
    count_payload(call, count);
    compound_add(call, (struct nfs_op){OP_READ, decode_read, .out = out, .asked = count},
                 XDR_OF(nfs4_read_args), &args);
}

bool nfs_call_at_eof(const struct nfs_call *call)
{
    return call->outcome.at_eof;
}

static int decode_write(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    nfs4_write_result result;
    size_t *taken = op->out;

    TRY(reader_xdr(&reply->results, XDR_OF(nfs4_write_result), &result));
    memcpy(call->outcome.verifier, result.verifier, sizeof result.verifier);
    call->outcome.has_verifier = true;
    if (!taken)
        return result.count == op->asked ? 0 : -EIO;
    *taken = result.count;
    return result.count && result.count <= op->asked ? 0 : -EIO;
}

static void add_write(struct nfs_call *call, uint64_t offset, const struct iovec *pieces,
                      size_t count, size_t *taken)
{
    nfs4_write_args args = {.offset = offset};
    struct nfs_op op = {OP_WRITE, .decode = decode_write};

    for (size_t i = 0; i < count; i++) {
        count_payload(call, pieces[i].iov_len);
        args.length += pieces[i].iov_len;
    }
    op.out = taken;
    op.asked = args.length;
    compound_add(call, op, XDR_OF(nfs4_write_args), &args);
    compound_attach(call, pieces, count);
}

void nfs_write(struct nfs_call *call, uint64_t offset, const struct iovec *pieces, size_t count)
{
    add_write(call, offset, pieces, count, NULL);
}

void nfs_write_some(struct nfs_call *call, uint64_t offset, struct span data, size_t *taken)
{
    if (call->payload_count)
        compound_fail(call, -E2BIG);
    add_write(call, offset, &(struct iovec){(void *)data.data, data.size}, 1, taken);
}

static int decode_commit(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    (void)op;
    TRY(reader_xdr(&reply->results, XDR_OF(nfs4_verifier), call->outcome.verifier));
    call->outcome.has_verifier = true;
    return 0;
}

void nfs_commit(struct nfs_call *call)
{
    nfs4_extent whole_file = {0, 0};

    compound_add(call, (struct nfs_op){OP_COMMIT, .decode = decode_commit}, XDR_OF(nfs4_extent),
                 &whole_file);
}

bool nfs_call_verifier(const struct nfs_call *call, uint8_t out[NFS_VERIFIER_BYTES])
{
    if (call->outcome.has_verifier)
        memcpy(out, call->outcome.verifier, NFS_VERIFIER_BYTES);
    return call->outcome.has_verifier;
}

static void add_space(struct nfs_call *call, nfs4_opcode opcode, uint64_t offset, uint64_t length)
{
    nfs4_space_args args = {.offset = offset, .length = length};

    compound_add(call, (struct nfs_op){.opcode = opcode}, XDR_OF(nfs4_space_args), &args);
}

void nfs_allocate(struct nfs_call *call, uint64_t offset, uint64_t length)
{
    add_space(call, OP_ALLOCATE, offset, length);
}

void nfs_deallocate(struct nfs_call *call, uint64_t offset, uint64_t length)
{
    add_space(call, OP_DEALLOCATE, offset, length);
}

static int decode_seek(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    nfs4_seek_result result;
    uint64_t *out = op->out;

    TRY(reader_xdr(&reply->results, XDR_OF(nfs4_seek_result), &result));
    call->outcome.at_eof = result.eof;
    *out = result.offset;
    return 0;
}

void nfs_seek(struct nfs_call *call, const struct nfs_open *open, uint64_t offset, bool hole,
              uint64_t *out)
{
    nfs4_seek_args args = {open_stateid_for(call, open), offset, hole};
    struct nfs_op op = {OP_SEEK, .decode = decode_seek};

    op.out = out;
    compound_add(call, op, XDR_OF(nfs4_seek_args), &args);
}

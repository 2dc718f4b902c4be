/* Operations on handles, names and xattrs. */
#include "client-module/nfs/attributes.h"

#include <string.h>
#include <sys/param.h>
#include <sys/sysmacros.h>

enum {
    READDIR_REPLY_BYTES = 256 * 1024
};

static void add_bare(struct nfs_call *call, nfs4_opcode opcode)
{
    compound_add(call, (struct nfs_op){.opcode = opcode}, NULL, NULL);
}

void nfs_putrootfh(struct nfs_call *call)
{
    add_bare(call, OP_PUTROOTFH);
}

void nfs_savefh(struct nfs_call *call)
{
    add_bare(call, OP_SAVEFH);
}

void nfs_restorefh(struct nfs_call *call)
{
    add_bare(call, OP_RESTOREFH);
}

void nfs_putfh(struct nfs_call *call, const struct nfs_fh *fh)
{
    nfs4_handle handle = {fh->size, (char *)fh->data};

    compound_add(call, (struct nfs_op){.opcode = OP_PUTFH}, XDR_OF(nfs4_handle), &handle);
}

static int decode_getfh(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    (void)call;
    return reader_handle(&reply->results, op->out);
}

void nfs_getfh(struct nfs_call *call, struct nfs_fh *out)
{
    compound_add(call, (struct nfs_op){OP_GETFH, decode_getfh, .out = out}, NULL, NULL);
}

void nfs_lookup(struct nfs_call *call, const char *name)
{
    compound_add(call, (struct nfs_op){.opcode = OP_LOOKUP}, XDR_OF(nfs4_name), &name);
}

/* A server grants LOOKUP on directories and EXECUTE on the rest. */
static const struct {
    int local;
    uint32_t remote;
} rights[] = {
    {R_OK, ACCESS4_READ},
    {W_OK, ACCESS4_MODIFY},
    {X_OK, ACCESS4_LOOKUP | ACCESS4_EXECUTE},
};

static int decode_access(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    nfs4_access_result result;
    int *granted = op->out;

    (void)call;
    TRY(reader_xdr(&reply->results, XDR_OF(nfs4_access_result), &result));
    *granted = 0;
    for (size_t i = 0; i < COUNT_OF(rights); i++)
        if (result.granted & op->asked & rights[i].remote)
            *granted |= rights[i].local;
    return 0;
}

void nfs_access(struct nfs_call *call, int wanted, int *granted)
{
    struct nfs_op op = {OP_ACCESS, .decode = decode_access};

    op.out = granted;
    for (size_t i = 0; i < COUNT_OF(rights); i++)
        if (wanted & rights[i].local)
            op.asked |= rights[i].remote;
    compound_add(call, op, XDR_OF(u_int), &op.asked);
}

/* Skips op->asked accounts of how a directory changed. Ganesha's are never atomic. */
static int decode_changes(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    nfs4_change change;

    (void)call;
    for (uint32_t i = 0; i < op->asked; i++)
        TRY(reader_xdr(&reply->results, XDR_OF(nfs4_change), &change));
    return op->opcode == OP_CREATE ? attributes_skip_bitmap(&reply->results) : 0;
}

static void add_change(struct nfs_call *call, nfs4_opcode opcode, xdrproc_t encode,
                       const void *arguments)
{
    struct nfs_op op = {opcode, decode_changes, .asked = opcode == OP_RENAME ? 2 : 1};

    compound_add(call, op, encode, arguments);
}

void nfs_mknod(struct nfs_call *call, const char *name, mode_t mode, dev_t rdev, const char *target)
{
    struct attribute_buffer buffer;
    nfs4_create_args args = {
        .object.type = attributes_type(mode),
        .name = (char *)name,
        .attributes = attributes_encode(NFS_SET_MODE, &(struct stat){.st_mode = mode}, &buffer),
    };

    if (S_ISLNK(mode))
        args.object.nfs4_new_object_u.target = (char *)target;
    else
        args.object.nfs4_new_object_u.device = (nfs4_device){major(rdev), minor(rdev)};
    add_change(call, OP_CREATE, XDR_OF(nfs4_create_args), &args);
}

void nfs_mkdir(struct nfs_call *call, const char *name, mode_t mode)
{
    nfs_mknod(call, name, S_IFDIR | (mode & ALLPERMS), 0, NULL);
}

void nfs_remove(struct nfs_call *call, const char *name)
{
    add_change(call, OP_REMOVE, XDR_OF(nfs4_name), &name);
}

void nfs_rename(struct nfs_call *call, const char *from, const char *to)
{
    nfs4_rename_args args = {(char *)from, (char *)to};

    add_change(call, OP_RENAME, XDR_OF(nfs4_rename_args), &args);
}

void nfs_link(struct nfs_call *call, const char *name)
{
    add_change(call, OP_LINK, XDR_OF(nfs4_name), &name);
}

void nfs_setxattr(struct nfs_call *call, const char *key, struct span value)
{
    nfs4_setxattr_args args = {.key = (char *)key, .value = {value.size, (char *)value.data}};

    if (value.size > NFS4_XATTR_MAX)
        compound_fail(call, -E2BIG);
    add_change(call, OP_SETXATTR, XDR_OF(nfs4_setxattr_args), &args);
}

static int decode_getxattr(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    (void)call;
    return reader_padded(&reply->results, NFS4_XATTR_MAX, op->out);
}

void nfs_getxattr(struct nfs_call *call, const char *key, struct span *out)
{
    compound_add(call, (struct nfs_op){OP_GETXATTR, decode_getxattr, .out = out}, XDR_OF(nfs4_name),
                 &key);
}

static int read_text(struct reader *in, size_t max, struct span *out)
{
    TRY(reader_padded(in, max, out));
    return out->size && !memchr(out->data, '\0', out->size) ? 0 : -EBADMSG;
}

static int decode_readlink(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    (void)call;
    return read_text(&reply->results, NFS4_TARGET_MAX, op->out);
}

void nfs_readlink(struct nfs_call *call, struct span *out)
{
    compound_add(call, (struct nfs_op){OP_READLINK, decode_readlink, .out = out}, NULL, NULL);
}

/* Returns 1 for an entry, and 0 at the end of the list. */
static int read_entry(struct reader *in, struct nfs_entry *out)
{
    uint32_t present;
    struct span name;

    TRY(reader_u32(in, &present));
    if (!present)
        return 0;
    TRY(reader_u64(in, &out->cookie));
    TRY(read_text(in, NFS4_NAME_MAX, &name));
    memcpy(out->name, name.data, name.size);
    out->name[name.size] = '\0';
    if (out->cookie <= 2 || strchr(out->name, '/') || strcmp(out->name, ".") == 0 ||
        strcmp(out->name, "..") == 0)
        return -EBADMSG;
    TRY(attributes_read_stat(in, &out->attr, &out->fh));
    return 1;
}

int nfs_entries_next(struct nfs_entries *entries, struct nfs_entry *out)
{
    return read_entry(&entries->rest, out) == 1 ? 0 : -EIO;
}

static int decode_readdir(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    struct nfs_entries *entries = op->out;
    struct nfs_entry entry;
    nfs4_verifier verifier;
    uint32_t at_end;
    int found;

    (void)call;
    TRY(reader_copy(&reply->results, verifier, sizeof verifier));
    *entries = (struct nfs_entries){.rest = reply->results};
    while ((found = read_entry(&reply->results, &entry)) == 1)
        entries->count++;
    TRY(found);
    TRY(reader_u32(&reply->results, &at_end));
    entries->at_end = at_end;
    return entries->count || at_end ? 0 : -EBADMSG;
}

void nfs_readdir(struct nfs_call *call, uint64_t cookie, struct nfs_entries *out)
{
    const size_t allowed = nfs_client_call_limits(call->client).payload_bytes;
    const unsigned bytes = MIN(allowed, READDIR_REPLY_BYTES);
    u_int words[2];
    nfs4_readdir_args args = {
        .cookie = cookie,
        .name_bytes = bytes,
        .reply_bytes = bytes,
        .wanted = attributes_bitmap(ATTRIBUTES_OF_STAT | ATTRIBUTE(FILEHANDLE), words),
    };

    call->flags |= NFS_CALL_UNCACHEABLE;
    compound_add(call, (struct nfs_op){OP_READDIR, decode_readdir, .out = out},
                 XDR_OF(nfs4_readdir_args), &args);
}

#include "client-module/nfs/attributes.h"

#include "common/clock.h"
#include "common/text.h"

#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#define ATTRIBUTES_OF_STATFS                                                                       \
    (ATTRIBUTE(FILES_AVAIL) | ATTRIBUTE(FILES_FREE) | ATTRIBUTE(FILES_TOTAL) |                     \
     ATTRIBUTE(SPACE_AVAIL) | ATTRIBUTE(SPACE_FREE) | ATTRIBUTE(SPACE_TOTAL))
#define ATTRIBUTES_OF_LIMITS (ATTRIBUTE(LEASE_TIME) | ATTRIBUTE(MAXFILESIZE) | ATTRIBUTE(MAXWRITE))

enum {
    ATTRIBUTE_COUNT = 64,
    ID_TEXT_BYTES = sizeof "4294967295",
    NOBODY = 65534,
    BLOCK_BYTES = 4096,
};

static const mode_t formats[] = {
    [NF4REG] = S_IFREG, [NF4DIR] = S_IFDIR,   [NF4BLK] = S_IFBLK,  [NF4CHR] = S_IFCHR,
    [NF4LNK] = S_IFLNK, [NF4SOCK] = S_IFSOCK, [NF4FIFO] = S_IFIFO,
};

/* Indexed by attribute number. What the server left out is zero. */
struct values {
    uint64_t numbers[ATTRIBUTE_COUNT];
    uint32_t nanoseconds[ATTRIBUTE_COUNT];
    struct nfs_fh fh;
};

nfs4_type attributes_type(mode_t mode)
{
    for (nfs4_type type = NF4DIR; type <= NF4FIFO; type++)
        if (formats[type] == (mode & S_IFMT))
            return type;
    return NF4REG;
}

nfs4_bitmap attributes_bitmap(uint64_t mask, u_int words[2])
{
    words[0] = (uint32_t)mask;
    words[1] = mask >> 32;
    return (nfs4_bitmap){2, words};
}

static int read_bitmap(struct reader *in, uint64_t *mask, bool *has_others)
{
    u_int words[NFS4_BITMAP_WORDS_MAX] = {0};
    nfs4_bitmap bitmap = {.nfs4_bitmap_val = words};

    TRY(reader_xdr(in, XDR_OF(nfs4_bitmap), &bitmap));
    *mask = words[0] | (uint64_t)words[1] << 32;
    *has_others = !bytes_are_zero(words + 2, sizeof words - 2 * sizeof words[0]);
    return 0;
}

int attributes_skip_bitmap(struct reader *in)
{
    uint64_t mask;
    bool has_others;

    return read_bitmap(in, &mask, &has_others);
}

/* The server's names mean nothing on this machine, so only numbers are understood. */
static int read_id(struct reader *in, uint64_t *out)
{
    char text[ID_TEXT_BYTES] = "";
    struct span name;

    TRY(reader_padded(in, NFS4_OPAQUE_MAX, &name));
    if (name.size < sizeof text)
        memcpy(text, name.data, name.size);
    if (text_number(text, 0, UINT32_MAX - 1, out) < 0)
        *out = NOBODY;
    return 0;
}

static int read_value(struct reader *in, unsigned attribute, struct values *out)
{
    uint64_t *number = &out->numbers[attribute];
    nfs4_device device;
    nfs4_time time;
    uint32_t word;

    switch (attribute) {
    case FATTR4_TYPE:
    case FATTR4_LEASE_TIME:
    case FATTR4_MODE:
    case FATTR4_NUMLINKS:
        TRY(reader_u32(in, &word));
        *number = word;
        return 0;
    case FATTR4_FILEHANDLE:
        return reader_handle(in, &out->fh);
    case FATTR4_OWNER:
    case FATTR4_OWNER_GROUP:
        return read_id(in, number);
    case FATTR4_RAWDEV:
        TRY(reader_xdr(in, XDR_OF(nfs4_device), &device));
        *number = makedev(device.major_number, device.minor_number);
        return 0;
    case FATTR4_TIME_ACCESS:
    case FATTR4_TIME_METADATA:
    case FATTR4_TIME_MODIFY:
        TRY(reader_xdr(in, XDR_OF(nfs4_time), &time));
        *number = time.seconds;
        out->nanoseconds[attribute] = time.nanoseconds;
        return time.nanoseconds < NS_PER_S ? 0 : -EBADMSG;
    default:
        return reader_u64(in, number);
    }
}

static int read_values(struct reader *in, uint64_t wanted, struct values *out)
{
    struct reader values;
    uint64_t mask;
    bool has_others;

    *out = (struct values){0};
    TRY(read_bitmap(in, &mask, &has_others));
    if (has_others || mask & ~wanted)
        return -EBADMSG;
    TRY(reader_padded(in, NFS4_ATTRIBUTES_MAX, &values.rest));
    for (unsigned attribute = 0; attribute < ATTRIBUTE_COUNT; attribute++)
        if (mask >> attribute & 1)
            TRY(read_value(&values, attribute, out));
    return reader_end(&values);
}

static struct timespec time_of(const struct values *values, nfs4_attribute attribute)
{
    return (struct timespec){(time_t)values->numbers[attribute], values->nanoseconds[attribute]};
}

int attributes_read_stat(struct reader *in, struct nfs_attr *out, struct nfs_fh *fh)
{
    struct values values;
    const uint64_t *numbers = values.numbers;

    TRY(read_values(in, ATTRIBUTES_OF_STAT | (fh ? ATTRIBUTE(FILEHANDLE) : 0), &values));
    if (numbers[FATTR4_TYPE] < NF4REG || numbers[FATTR4_TYPE] > NF4FIFO ||
        numbers[FATTR4_SIZE] > INT64_MAX || (fh && !values.fh.size))
        return -EBADMSG;
    out->change = numbers[FATTR4_CHANGE];
    out->stat = (struct stat){
        .st_ino = numbers[FATTR4_FILEID],
        .st_mode = formats[numbers[FATTR4_TYPE]] | (numbers[FATTR4_MODE] & ALLPERMS),
        .st_nlink = numbers[FATTR4_NUMLINKS],
        .st_uid = numbers[FATTR4_OWNER],
        .st_gid = numbers[FATTR4_OWNER_GROUP],
        .st_rdev = numbers[FATTR4_RAWDEV],
        .st_size = (off_t)numbers[FATTR4_SIZE],
        .st_blksize = BLOCK_BYTES,
        .st_blocks = (blkcnt_t)(numbers[FATTR4_SPACE_USED] / S_BLKSIZE),
        .st_atim = time_of(&values, FATTR4_TIME_ACCESS),
        .st_mtim = time_of(&values, FATTR4_TIME_MODIFY),
        .st_ctim = time_of(&values, FATTR4_TIME_METADATA),
    };
    if (fh)
        *fh = values.fh;
    return 0;
}

static void add_getattr(struct nfs_call *call, uint64_t wanted, nfs_decoder *decode, void *out)
{
    u_int words[2];
    nfs4_bitmap bitmap = attributes_bitmap(wanted, words);

    compound_add(call, (struct nfs_op){OP_GETATTR, decode, .out = out}, XDR_OF(nfs4_bitmap),
                 &bitmap);
}

static int decode_stat(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    (void)call;
    return attributes_read_stat(&reply->results, op->out, NULL);
}

void nfs_getattr(struct nfs_call *call, struct nfs_attr *out)
{
    add_getattr(call, ATTRIBUTES_OF_STAT, decode_stat, out);
}

static int decode_statfs(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    struct statvfs *out = op->out;
    struct values values;

    (void)call;
    TRY(read_values(&reply->results, ATTRIBUTES_OF_STATFS, &values));
    *out = (struct statvfs){
        .f_bsize = BLOCK_BYTES,
        .f_frsize = BLOCK_BYTES,
        .f_blocks = values.numbers[FATTR4_SPACE_TOTAL] / BLOCK_BYTES,
        .f_bfree = values.numbers[FATTR4_SPACE_FREE] / BLOCK_BYTES,
        .f_bavail = values.numbers[FATTR4_SPACE_AVAIL] / BLOCK_BYTES,
        .f_files = values.numbers[FATTR4_FILES_TOTAL],
        .f_ffree = values.numbers[FATTR4_FILES_FREE],
        .f_favail = values.numbers[FATTR4_FILES_AVAIL],
        .f_namemax = NFS4_NAME_MAX,
    };
    return 0;
}

void nfs_statfs(struct nfs_call *call, struct statvfs *out)
{
    add_getattr(call, ATTRIBUTES_OF_STATFS, decode_statfs, out);
}

static int decode_limits(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    struct nfs_limits *out = op->out;
    struct values values;

    (void)call;
    TRY(read_values(&reply->results, ATTRIBUTES_OF_LIMITS, &values));
    out->file_bytes = values.numbers[FATTR4_MAXFILESIZE];
    out->write_bytes = values.numbers[FATTR4_MAXWRITE];
    out->lease_s = values.numbers[FATTR4_LEASE_TIME];
    return 0;
}

void nfs_limits(struct nfs_call *call, struct nfs_limits *out)
{
    add_getattr(call, ATTRIBUTES_OF_LIMITS, decode_limits, out);
}

static void write_id(struct writer *out, uint32_t id)
{
    char text[ID_TEXT_BYTES];
    nfs4_name name = text;

    (void)snprintf(text, sizeof text, "%u", id);
    writer_xdr(out, XDR_OF(nfs4_name), &name);
}

static void write_time(struct writer *out, struct timespec time)
{
    nfs4_set_time value = {time.tv_nsec != UTIME_NOW, {{time.tv_sec, time.tv_nsec}}};

    writer_xdr(out, XDR_OF(nfs4_set_time), &value);
}

nfs4_attributes attributes_encode(unsigned fields, const struct stat *values,
                                  struct attribute_buffer *buffer)
{
    struct writer out = writer_of(buffer->values, sizeof buffer->values);
    uint64_t mask = 0;

    if (fields & NFS_SET_SIZE) {
        mask |= ATTRIBUTE(SIZE);
        writer_u64(&out, values->st_size);
    }
    if (fields & NFS_SET_MODE) {
        mask |= ATTRIBUTE(MODE);
        writer_u32(&out, values->st_mode & ALLPERMS);
    }
    if (fields & NFS_SET_UID) {
        mask |= ATTRIBUTE(OWNER);
        write_id(&out, values->st_uid);
    }
    if (fields & NFS_SET_GID) {
        mask |= ATTRIBUTE(OWNER_GROUP);
        write_id(&out, values->st_gid);
    }
    if (fields & NFS_SET_ATIME) {
        mask |= ATTRIBUTE(TIME_ACCESS_SET);
        write_time(&out, values->st_atim);
    }
    if (fields & NFS_SET_MTIME) {
        mask |= ATTRIBUTE(TIME_MODIFY_SET);
        write_time(&out, values->st_mtim);
    }
    return (nfs4_attributes){attributes_bitmap(mask, buffer->words), {out.size, (char *)out.data}};
}

static int decode_setattr(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply)
{
    (void)call;
    (void)op;
    return attributes_skip_bitmap(&reply->results);
}

void nfs_setattr(struct nfs_call *call, unsigned fields, const struct stat *values)
{
    struct attribute_buffer buffer;
    nfs4_setattr_args args = {.attributes = attributes_encode(fields, values, &buffer)};

    compound_add(call, (struct nfs_op){OP_SETATTR, .decode = decode_setattr},
                 XDR_OF(nfs4_setattr_args), &args);
}

void nfs_verify_size(struct nfs_call *call, off_t size)
{
    struct attribute_buffer buffer;
    nfs4_attributes expected =
        attributes_encode(NFS_SET_SIZE, &(struct stat){.st_size = size}, &buffer);

    compound_add(call, (struct nfs_op){.opcode = OP_VERIFY}, XDR_OF(nfs4_attributes), &expected);
}

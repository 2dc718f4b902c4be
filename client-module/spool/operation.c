#include "client-module/spool/operation.h"

#include <string.h>

enum {
    SPOT_FIXED_BYTES = 128 + 2 * NFS_FH_BYTES_MAX,
    OPERATION_FIXED_BYTES = 1024 + 2 * SPOT_FIXED_BYTES,
    XATTR_VALUE_BYTES_MAX = 65536,
    ALL_FIELDS = 2 * STORE_CTIME - 1,
};

bool operation_has_from(const struct operation *operation)
{
    return operation->kind >= OPERATION_LINK;
}

bool operation_has_to(const struct operation *operation)
{
    return operation->kind != OPERATION_REMOVE;
}

const char *spot_name(const struct spot *spot)
{
    const char *slash = strrchr(spot->path, '/');

    return slash ? slash + 1 : NULL;
}

size_t operation_room(const struct operation *operation)
{
    const struct store_write *write = &operation->write;
    size_t size = OPERATION_FIXED_BYTES + strlen(operation->from.path) +
                  strlen(operation->to.path) + operation->target.size;

    for (unsigned i = 0; i < write->extent_count; i++)
        size += write->extents[i].data.size * (write->extents[i].changed ? 2 : 1);
    for (unsigned i = 0; i < write->change.xattr_count; i++)
        size += write->change.xattrs[i].value.size;
    return size;
}

static void encode_spot(struct writer *out, const struct spot *spot)
{
    writer_opaque(out, span_of_text(spot->path));
    writer_u16(out, spot->anchor_end);
    writer_copy(out, spot->anchor_id, OBJECT_ID_BYTES);
    writer_opaque(out, span_of(spot->anchor.data, spot->anchor.size));
    writer_u32(out, spot->mode);
    writer_copy(out, spot->id, OBJECT_ID_BYTES);
    writer_opaque(out, span_of(spot->fh.data, spot->fh.size));
    writer_u64(out, spot->size);
    writer_u8(out, spot->has_other_names);
    writer_u64(out, spot->foreign_generation);
}

static int decode_handle(struct reader *in, struct nfs_fh *out)
{
    struct span bytes;

    TRY(reader_opaque(in, sizeof out->data, &bytes));
    out->size = bytes.size;
    memcpy(out->data, bytes.data, bytes.size);
    return 0;
}

static bool is_path(const char *path)
{
    for (size_t length; *path; path += length) {
        if (*path++ != '/')
            return false;
        length = strcspn(path, "/");
        if (length > NAME_MAX || (length <= 2 && strspn(path, ".") >= length))
            return false;
    }
    return true;
}

static int decode_spot(struct reader *in, struct spot *out)
{
    uint8_t has_other_names;
    struct span path;

    TRY(reader_opaque(in, sizeof out->path - 1, &path));
    memcpy(out->path, path.data, path.size);
    out->path[path.size] = '\0';
    TRY(reader_u16(in, &out->anchor_end));
    if (strlen(out->path) != path.size || !is_path(out->path) ||
        (out->anchor_end && (out->anchor_end >= path.size || out->path[out->anchor_end] != '/')))
        return -EBADMSG;
    TRY(reader_copy(in, out->anchor_id, OBJECT_ID_BYTES));
    TRY(decode_handle(in, &out->anchor));
    TRY(reader_u32(in, &out->mode));
    TRY(reader_copy(in, out->id, OBJECT_ID_BYTES));
    TRY(decode_handle(in, &out->fh));
    TRY(reader_u64(in, &out->size));
    TRY(reader_u8(in, &has_other_names));
    out->has_other_names = has_other_names;
    return reader_u64(in, &out->foreign_generation);
}

static void encode_time(struct writer *out, struct timespec time)
{
    writer_u64(out, time.tv_sec);
    writer_u32(out, time.tv_nsec);
}

static int decode_time(struct reader *in, struct timespec *out)
{
    uint64_t seconds;
    uint32_t nanoseconds;

    TRY(reader_u64(in, &seconds));
    TRY(reader_u32(in, &nanoseconds));
    *out = (struct timespec){(time_t)seconds, nanoseconds};
    return nanoseconds < 1000000000 ? 0 : -EBADMSG;
}

static void encode_change(struct writer *out, const struct store_change *change)
{
    writer_u32(out, change->fields);
    writer_u32(out, change->mode & ALLPERMS);
    writer_u32(out, change->uid);
    writer_u32(out, change->gid);
    writer_u64(out, change->size);
    encode_time(out, change->atime);
    encode_time(out, change->mtime);
    encode_time(out, change->ctime);
    writer_u8(out, change->xattr_count);
    for (unsigned i = 0; i < change->xattr_count; i++) {
        writer_name(out, change->xattrs[i].name);
        writer_u8(out, change->xattrs[i].remove);
        writer_opaque(out, change->xattrs[i].value);
    }
}

static int decode_change(struct reader *in, struct operation *operation)
{
    struct store_change *out = &operation->write.change;
    uint8_t count;

    TRY(reader_u32(in, &out->fields));
    TRY(reader_u32(in, &out->mode));
    TRY(reader_u32(in, &out->uid));
    TRY(reader_u32(in, &out->gid));
    TRY(reader_u64(in, &out->size));
    TRY(decode_time(in, &out->atime));
    TRY(decode_time(in, &out->mtime));
    TRY(decode_time(in, &out->ctime));
    TRY(reader_u8(in, &count));
    if (out->fields > ALL_FIELDS || out->mode > ALLPERMS || out->size > INT64_MAX ||
        count > STORE_XATTRS_MAX)
        return -EBADMSG;
    for (out->xattr_count = 0; out->xattr_count < count; out->xattr_count++) {
        struct store_xattr *xattr = &out->xattrs[out->xattr_count];
        char *name = operation->xattr_names[out->xattr_count];
        uint8_t removes;

        TRY(reader_name(in, name));
        TRY(reader_u8(in, &removes));
        *xattr = (struct store_xattr){name, .remove = removes};
        TRY(reader_opaque(in, XATTR_VALUE_BYTES_MAX, &xattr->value));
    }
    return 0;
}

static void encode_extents(struct writer *out, const struct store_write *write)
{
    writer_u8(out, write->append);
    writer_u8(out, write->extent_count);
    for (const struct store_extent *extent = write->extents;
         extent < write->extents + write->extent_count; extent++) {
        writer_u64(out, extent->offset);
        writer_opaque(out, extent->data);
        writer_opaque(out, span_of(extent->changed, extent->changed ? extent->data.size : 0));
    }
}

static int decode_extent(struct reader *in, struct store_extent *out)
{
    struct span flags;

    TRY(reader_u64(in, &out->offset));
    TRY(reader_opaque(in, STORE_WRITE_BYTES_MAX, &out->data));
    TRY(reader_opaque(in, out->data.size, &flags));
    out->changed = flags.size ? flags.data : NULL;
    if (!out->data.size || out->offset > INT64_MAX - out->data.size)
        return -EBADMSG;
    return !flags.size || flags.size == out->data.size ? 0 : -EBADMSG;
}

static int decode_extents(struct reader *in, struct store_write *out)
{
    uint8_t appends;
    uint8_t count;

    TRY(reader_u8(in, &appends));
    TRY(reader_u8(in, &count));
    if (count > (appends ? 1 : STORE_EXTENTS_MAX))
        return -EBADMSG;
    out->append = appends;
    for (out->extent_count = 0; out->extent_count < count; out->extent_count++)
        TRY(decode_extent(in, &out->extents[out->extent_count]));
    return 0;
}

void operation_encode(struct writer *out, const struct operation *operation)
{
    writer_u8(out, operation->kind);
    writer_u64(out, operation->writer_id);
    writer_u8(out, operation->slot);
    writer_u64(out, operation->number);
    if (operation_has_from(operation))
        encode_spot(out, &operation->from);
    if (operation_has_to(operation))
        encode_spot(out, &operation->to);
    if (operation->kind <= OPERATION_CHANGE)
        encode_change(out, &operation->write.change);
    if (operation->kind == OPERATION_MAKE) {
        writer_u64(out, operation->rdev);
        writer_opaque(out, operation->target);
    }
    if (operation->kind == OPERATION_WRITE)
        encode_extents(out, &operation->write);
}

static int decode_make(struct reader *in, struct operation *out)
{
    TRY(reader_u64(in, &out->rdev));
    TRY(reader_opaque(in, PATH_MAX - 1, &out->target));
    if (!(out->to.mode & S_IFMT) || S_ISLNK(out->to.mode) != (out->target.size != 0))
        return -EBADMSG;
    return memchr(out->target.data, 0, out->target.size) ? -EBADMSG : 0;
}

static int decode_write(struct reader *in, struct operation *out)
{
    const struct store_change *change = &out->write.change;

    if (!S_ISREG(out->to.mode) || (change->fields & STORE_SIZE) || change->xattr_count)
        return -EBADMSG;
    return decode_extents(in, &out->write);
}

int operation_decode(struct span bytes, struct operation *out)
{
    struct reader in = reader_of(bytes);
    uint8_t kind;

    *out = (struct operation){0};
    TRY(reader_u8(&in, &kind));
    if (kind > OPERATION_RENAME)
        return -EBADMSG;
    out->kind = kind;
    TRY(reader_u64(&in, &out->writer_id));
    TRY(reader_u8(&in, &out->slot));
    TRY(reader_u64(&in, &out->number));
    if (out->slot >= NUMBER_SLOTS)
        return -EBADMSG;
    if (operation_has_from(out))
        TRY(decode_spot(&in, &out->from));
    if (operation_has_to(out))
        TRY(decode_spot(&in, &out->to));
    /* The root has no name to make, move or lose, and only its attributes change. */
    if ((operation_has_from(out) && !*out->from.path) ||
        (operation_has_to(out) && !*out->to.path &&
         !(kind == OPERATION_CHANGE && S_ISDIR(out->to.mode))))
        return -EBADMSG;
    if (kind <= OPERATION_CHANGE)
        TRY(decode_change(&in, out));
    if (kind == OPERATION_MAKE)
        TRY(decode_make(&in, out));
    if (kind == OPERATION_WRITE)
        TRY(decode_write(&in, out));
    return reader_end(&in);
}

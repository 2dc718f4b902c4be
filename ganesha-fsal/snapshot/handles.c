#include "ganesha-fsal/snapshot/handles.h"

#include "format/layout.h"
#include "format/lease.h"
#include "format/listing.h"
#include "format/published.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/lease/headers.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/last_writer.h"
#include "ganesha-fsal/rights/reach.h"
#include "ganesha-fsal/snapshot/audience.h"
#include "ganesha-fsal/snapshot/changes.h"
#include "ganesha-fsal/snapshot/listing.h"
#include "ganesha-fsal/snapshot/packs.h"
#include "ganesha-fsal/wire.h"

/* No handle of the FSAL below starts so. */
#define MAGIC "RTNFSOLD"

enum part {
    PART_FILE,
    PART_DIRECTORY,
    PART_BODY,   /* of a directory */
    PART_LEDGER, /* the directory of the published one, in the root */
    PARTS
};

/* On the wire, between the magic and the tag. */
struct address {
    uint8_t part;
    uint64_t number;
    uint64_t id;      /* of a directory that has been removed; otherwise zero */
    struct span live; /* the FSAL below's handle of any other object */
};

struct past_handle {
    struct fsal_obj_handle base;
    struct members *volume;
    struct wire_handle wire;
    struct address address;
};

static struct fsal_obj_ops methods;

static struct past_handle *own(const struct fsal_obj_handle *object)
{
    return container_of(object, struct past_handle, base);
}

bool past_handle_is_wire(struct span wire)
{
    return wire.size > strlen(MAGIC) && memcmp(wire.data, MAGIC, strlen(MAGIC)) == 0;
}

bool past_handle_is(const struct fsal_obj_handle *object)
{
    return object->obj_ops == &methods;
}

/* MDCACHE keeps attributes and judges by them, so these say nothing, and let everybody through. */
static fsal_status_t get_attrs(struct fsal_obj_handle *object, struct fsal_attrlist *attrs)
{
    if (attrs)
        *attrs = (struct fsal_attrlist){
            .request_mask = attrs->request_mask,
            .valid_mask = ATTRS_POSIX,
            .type = object->type,
            .filesize = INT64_MAX,
            .fsid = object->fsid,
            .fileid = object->fileid,
            .mode = 0555,
            .numlinks = 1,
            .expire_time_attr = attrs->expire_time_attr,
        };
    return status_of(0);
}

static int decode(struct span wire, struct address *out)
{
    struct reader in = reader_of(span_of(wire.data + strlen(MAGIC), wire.size - strlen(MAGIC)));

    TRY(reader_u8(&in, &out->part));
    TRY(reader_u64(&in, &out->number));
    TRY(reader_u64(&in, &out->id));
    out->live = in.rest;
    return out->part < PARTS ? 0 : -EBADMSG;
}

int past_handle_from_wire(struct span wire, struct fsal_attrlist *attrs,
                          struct fsal_obj_handle **out)
{
    AUTO_FREE struct past_handle *handle = gsh_calloc(1, sizeof *handle);
    const struct fsal_obj_handle *any = &export_current()->temp_dir->base;
    struct request *request;
    unsigned hash;

    TRY(request_current(&request));
    handle->wire.size = MIN(wire.size, sizeof handle->wire.bytes);
    memcpy(handle->wire.bytes, wire.data, handle->wire.size);
    if (!request->volume || decode(wire_span(&handle->wire), &handle->address) < 0)
        return -ESTALE;
    HASH_VALUE(wire.data, wire.size, hash);
    compat_handle_init(&handle->base,
                       handle->address.part == PART_FILE || handle->address.part == PART_BODY
                           ? REGULAR_FILE
                           : DIRECTORY);
    handle->base.obj_ops = &methods;
    handle->base.fs = any->fs;
    handle->base.fsid = any->fsid;
    handle->base.fileid = (uint64_t)hash << 32;
    handle->volume = request->volume;
    *out = &TAKE(handle)->base;
    get_attrs(*out, attrs);
    return 0;
}

static int handle_for(const struct past *past, enum part part, struct fsal_attrlist *attrs,
                      struct fsal_obj_handle **out)
{
    struct wire_handle live = {0};
    char bytes[NFS4_FHSIZE];
    struct writer wire = writer_of(bytes, sizeof bytes);

    TRY(past->live ? below_wire(past->live, &live) : 0);
    writer_copy(&wire, MAGIC, strlen(MAGIC));
    writer_u8(&wire, part);
    writer_u64(&wire, past->number);
    writer_u64(&wire, past->live ? 0 : past->id);
    writer_copy(&wire, live.bytes, live.size);
    return writer_end(&wire) < 0 ? -EIO : past_handle_from_wire(writer_span(&wire), attrs, out);
}

int past_handle_of_root(struct handle *directory, const char *name, struct fsal_attrlist *attrs,
                        struct fsal_obj_handle **out)
{
    SCOPED(past_clear) struct past root = {0};
    struct history *history;
    int64_t number;

    name += strlen(SNAPSHOT_ROOT);
    if (snapshot_unspell(&name, &number) < 0 || *name || reserved_check_volume(directory) < 0)
        return -ENOENT;
    TRY(history_find(members_volume_id(directory->volume), &history));
    const struct history_facts facts = history_facts(history);
    const int result =
        history_judge(history, past_open(history, number, 0, wire_span(&facts.home), &root));

    return result == -ESTALE ? -ENOENT : result ?: handle_for(&root, PART_DIRECTORY, attrs, out);
}

/* Every call begins with this, and ends with `finish`. */
static int begin(const struct fsal_obj_handle *object, struct past *out)
{
    const struct address *address = &own(object)->address;
    struct history *history;

    TRY(request_admit());
    TRY(history_find(members_volume_id(own(object)->volume), &history));
    TRY(past_open(history, (int64_t)address->number, (int64_t)address->id, address->live, out));
    return audience_check_reach(out);
}

static fsal_status_t finish(const struct past *past, int result)
{
    struct history *history = past->history;

    if (!history)
        return status_of(result);
    /* Whoever has that may be walking the volume already. */
    if (result == -EXDEV && pthread_mutex_trylock(&history->managing) == 0) {
        result = past_relocate(history) ?: result;
        pthread_mutex_unlock(&history->managing);
    }
    return status_of(result == -EXDEV ? -EAGAIN : history_judge(history, result));
}

/* Its files never change, so clients get the real handles of the links or copies. */
static int look_in_ledger(const struct past *root, const char *name, struct fsal_attrlist *attrs,
                          struct handle **out)
{
    AUTO(handle_release) struct handle *folder = NULL;

    if (!published_is_name(name))
        return -ENOENT;
    const int result =
        history_open_folder(root->history, snapshot_spell(root->number).text, false, &folder);

    TRY(result == -ENOENT ? -EIO : result);
    return below_lookup(folder, name, attrs, out);
}

static int look_up_reserved(struct past *directory, const char *name, struct fsal_attrlist *attrs,
                            struct fsal_obj_handle **out)
{
    AUTO(handle_release) struct handle *index = NULL;
    struct past_state state;

    if (strcmp(name, PUBLISHED_NAME) == 0)
        return look_in_ledger(directory, PUBLISHED_INDEX_NAME, NULL, &index)
                   ?: handle_for(directory, PART_LEDGER, attrs, out);
    if (strcmp(name, DIRECTORY_BODY_NAME) != 0)
        return -ENOENT;
    TRY(past_state(directory, &state));
    return state.size < 0 ? -ENOENT : handle_for(directory, PART_BODY, attrs, out);
}

static int look_up(struct fsal_obj_handle *object, struct past *directory, const char *name,
                   struct fsal_attrlist *attrs, struct fsal_obj_handle **out)
{
    AUTO(handle_release) struct handle *present = NULL;
    SCOPED(past_clear) struct past found = {0};
    struct facts facts;

    if (strcmp(name, "..") == 0)
        return -ENOENT;
    TRY(begin(object, directory));
    if (own(object)->address.part == PART_LEDGER) {
        TRY(look_in_ledger(directory, name, attrs, &present));
        present->volume = own(object)->volume;
        *out = &TAKE(present)->base;
        return 0;
    }
    TRY(audience_check_search(directory));
    if (strncmp(name, RESERVED_NAME_PREFIX, strlen(RESERVED_NAME_PREFIX)) == 0)
        return look_up_reserved(directory, name, attrs, out);
    TRY(past_lookup(directory, name, &found, &present));
    TRY(audience_check_successors(&found));
    if (!reach_is_unlimited() && handle_same(found.live, present) &&
        below_facts(present, &facts) == 0)
        reach_note_lookup(directory->live, name, present, facts.owner);
    return handle_for(&found, found.is_directory ? PART_DIRECTORY : PART_FILE, attrs, out);
}

static fsal_status_t past_handle_lookup(struct fsal_obj_handle *object, const char *name,
                                        struct fsal_obj_handle **out, struct fsal_attrlist *attrs)
{
    SCOPED(past_clear) struct past directory = {0};

    *out = NULL;
    return finish(&directory, look_up(object, &directory, name, attrs, out));
}

static int write_writer(const struct past *past, bool is_changed, struct past_state *state,
                        struct writer *out)
{
    AUTO(handle_release) struct handle *body = NULL;
    struct header header;
    struct span sealed;

    if (!is_changed) {
        TRY(past_live_body(past, &body));
        if (!body ||
            header_decode(span_of(state->header, state->header_size), &header, &sealed) < 0)
            return -EIO;
        TRY(last_writer_of(body, &header, &state->writer));
    }
    writer_copy(out, &state->writer, sizeof state->writer);
    return 0;
}

static int write_value(struct fsal_obj_handle *object, struct past *past, const char *key,
                       struct writer *out)
{
    struct past_state state;

    TRY(begin(object, past));
    if (strncmp(key, KEY_CHANGES, strlen(KEY_CHANGES)) == 0)
        return changes_write(past, key, out);
    if (strncmp(key, KEY_LISTING, strlen(KEY_LISTING)) == 0)
        return listing_write(past, key, out);
    const int is_changed = past_state(past, &state);

    TRY(is_changed);
    if (strcmp(key, KEY_WRITER) == 0)
        return write_writer(past, is_changed, &state, out);
    if (strcmp(key, KEY_GUARD) == 0) { /* which stands in for OPEN and ACCESS */
        const int has_rules = past->is_directory
                                  ? audience_check_search(past)
                                  : audience_check_read(past, is_changed, &state, 0, 0);

        writer_u8(out, has_rules > 0 || (is_changed && state.had_rules));
        return MIN(has_rules, 0);
    }
    if (!headers_is_key(key) || !state.header_size)
        return -ENODATA;
    /* No lease is needed, so the grant only tells whether the caller may read all of it now. */
    const bool may_read = past->is_directory ? audience_check_search(past) == 0
                                             : audience_may_read_all(past, is_changed, &state);

    if (strcmp(key, KEY_HEADER) != 0)
        lease_grant_encode(out, &(struct lease_grant){.rights = may_read ? LEASE_MAY_READ : 0});
    writer_copy(out, state.header, state.header_size);
    return 0;
}

static fsal_status_t past_handle_getxattr(struct fsal_obj_handle *object, xattrkey4 *name,
                                          xattrvalue4 *result)
{
    SCOPED(past_clear) struct past past = {0};
    uint8_t bytes[XATTR_VALUE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);
    const int error = write_value(object, &past, name->utf8string_val ?: "", &value);

    compat_xattr_result(result, bytes, error < 0 ? 0 : value.size);
    return finish(&past, error);
}

static int read_bytes(struct past *past, uint64_t offset, size_t size, uint8_t *out)
{
    const size_t skip = offset % BLOCK_BYTES;
    const size_t count = layout_blocks_for(skip + size);

    if (size == count * BLOCK_BYTES)
        return past_read(past, offset / BLOCK_BYTES, count, out);
    AUTO_FREE uint8_t *places = packs_buffer_new(count);

    TRY(past_read(past, offset / BLOCK_BYTES, count, places));
    memcpy(out, places + skip, size);
    return 0;
}

static int read_body(struct fsal_obj_handle *object, struct past *past, struct fsal_io_arg *io)
{
    struct request *request;
    struct past_state state;
    struct header header;
    struct span sealed;

    TRY(request_current(&request));
    if (request_operation(request)->argop != NFS4_OP_READ)
        return -ENOTSUP;
    TRY(begin(object, past));
    const int is_changed = past_state(past, &state);

    TRY(is_changed);
    if (header_decode(span_of(state.header, state.header_size), &header, &sealed) < 0)
        return -EPERM;
    compat_prepare_read(io);
    TRY(past->is_directory
            ? audience_check_search(past)
            : audience_check_read(past, is_changed, &state, io->offset, io->iov[0].iov_len));
    const uint64_t size =
        MIN((uint64_t)MAX(state.size, 0), layout_body_bytes(header.blocks, header.spill_bytes));
    const uint64_t left = size - MIN(size, io->offset);

    io->io_amount = MIN(left, io->iov[0].iov_len);
    io->end_of_file = io->io_amount == left;
    return io->io_amount ? read_bytes(past, io->offset, io->io_amount, io->iov[0].iov_base) : 0;
}

static void past_handle_read(struct fsal_obj_handle *object, bool bypass, fsal_async_cb done,
                             struct fsal_io_arg *io, void *argument)
{
    struct past past = {0};
    const fsal_status_t status = finish(&past, read_body(object, &past, io));

    (void)bypass;
    past_clear(&past);
    done(object, status, io, argument);
}

static fsal_status_t past_handle_to_wire(const struct fsal_obj_handle *object,
                                         fsal_digesttype_t type, struct gsh_buffdesc *wire)
{
    return status_of(type == FSAL_DIGEST_NFSV4
                         ? wire_tag(wire_span(&own(object)->wire), own(object)->volume, wire)
                         : -ENOTSUP);
}

static void past_handle_to_key(struct fsal_obj_handle *object, struct gsh_buffdesc *key)
{
    *key = (struct gsh_buffdesc){own(object)->wire.bytes, own(object)->wire.size};
}

static fsal_status_t past_handle_close(struct fsal_obj_handle *object)
{
    (void)object;
    return fsalstat(ERR_FSAL_NOT_OPENED, 0);
}

static void past_handle_release(struct fsal_obj_handle *object)
{
    compat_handle_fini(object);
    gsh_free(own(object));
}

/* Ganesha's own refuse all else. */
void past_handles_init(void)
{
    fsal_default_obj_ops_init(&methods);
    methods.release = past_handle_release;
    methods.close = past_handle_close;
    methods.getattrs = get_attrs;
    methods.handle_to_wire = past_handle_to_wire;
    methods.handle_to_key = past_handle_to_key;
    methods.lookup = past_handle_lookup;
    methods.getxattrs = past_handle_getxattr;
    methods.read2 = past_handle_read;
}

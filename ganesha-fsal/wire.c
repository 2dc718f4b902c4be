#include "ganesha-fsal/wire.h"

#include "common/files.h"
#include "format/digest.h"
#include "format/header.h"
#include "format/stage.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/snapshot/handles.h"

/* An xattr of the temp directory, which no client can reach. */
#define SEED_KEY "rtnfs.handles"

enum {
    MAC_BYTES = 16,
    TAG_BYTES = VOLUME_ID_BYTES + MAC_BYTES,
};

static int make_seed(struct rtp_export *export, struct xattr_value *seed)
{
    seed->size = DIGEST_BYTES;
    TRY(random_fill(seed->bytes, seed->size));
    int result = below_xattr_set(export->temp_dir, SEED_KEY, span_of(seed->bytes, seed->size),
                                 SETXATTR4_EITHER);

    if (result == 0)
        result = below_sync_on_ceph(export->temp_dir, NULL) ?: journal_sync_xattrs(export->journal);
    /* A full export must start, or nobody could delete anything. */
    if (result < 0)
        LogWarn(
            COMPONENT_FSAL,
            "cannot store the key of file handles: %s; mounts will not outlive the next restart",
            strerror(-result));
    return 0;
}

static int note_volume(struct handle *root, const char *name, struct handle *entry, void *unused)
{
    (void)root, (void)entry, (void)unused;
    return !reserved_is_name(name);
}

/* A copy of the export has the same seed, so the key depends on the root's handle too. */
int wire_open(struct handle *root)
{
    struct rtp_export *export = export_current();
    struct xattr_value seed;
    struct wire_handle wire;
    int result = below_xattr_get(export->temp_dir, SEED_KEY, &seed);

    if (result == -ENODATA) {
        export->has_untagged_files = below_list(root, note_volume, NULL) > 0;
        result = make_seed(export, &seed);
    }
    TRY(result);
    TRY(below_wire(root, &wire));
    return digest_keyed(span_of(seed.bytes, seed.size), wire_span(&wire), export->handle_key);
}

static int mac_of(const void *bytes, size_t size, uint8_t out[DIGEST_BYTES])
{
    return digest_keyed(span_of(export_current()->handle_key, DIGEST_BYTES), span_of(bytes, size),
                        out);
}

int wire_tag(struct span bare, const struct members *volume, struct gsh_buffdesc *wire)
{
    struct writer out = writer_of(wire->addr, wire->len);
    uint8_t mac[DIGEST_BYTES];
    writer_copy(&out, bare.data, bare.size);
    if (volume) {
        writer_copy(&out, members_volume_id(volume), VOLUME_ID_BYTES);
        TRY(mac_of(wire->addr, out.size, mac));
        writer_copy(&out, mac, MAC_BYTES);
    }
    wire->len = out.size;
    return writer_end(&out) < 0 ? -EIO : 0;
}

int wire_encode(struct handle *handle, struct gsh_buffdesc *wire)
{
    struct wire_handle below;

    TRY(below_wire(handle, &below));
    return wire_tag(wire_span(&below), handle->volume, wire);
}

/* Returns 1 if it has a tag of this export's. */
static int has_tag(const struct gsh_buffdesc *wire)
{
    uint8_t mac[DIGEST_BYTES];

    if (wire->len <= TAG_BYTES)
        return 0;
    TRY(mac_of(wire->addr, wire->len - MAC_BYTES, mac));
    return digest_equal(mac, (const uint8_t *)wire->addr + wire->len - MAC_BYTES, MAC_BYTES);
}

void wire_untag(struct gsh_buffdesc *host)
{
    if (has_tag(host) > 0)
        host->len -= TAG_BYTES;
}

static int place_directory(struct handle *directory, struct members **volume)
{
    AUTO(handle_release) struct handle *at = handle_hold(directory);

    for (;;) {
        AUTO(handle_release) struct handle *parent = NULL;

        TRY(below_lookup(at, "..", NULL, &parent));
        if (handle_is_export_root(parent))
            return members_of_directory(at, volume);
        if (handle_same(parent, at))
            return -ESTALE;
        handle_release(at);
        at = TAKE(parent);
    }
}

static int place_file(struct handle *file, struct members **volume)
{
    struct xattr_value stored;
    struct header header;
    struct span sealed;

    TRY(below_xattr_get(file, KEY_HEADER, &stored));
    TRY(header_decode(span_of(stored.bytes, stored.size), &header, &sealed));
    return members_of_id(header.volume_id, volume);
}

/*
 * A mount that was made before its server had a key holds handles with no tag. A directory shows
 * where it lies. A file has only its header, which a copy outside the export has too, so its handle
 * counts only until the server next stops.
 */
static int place_untagged(struct span wire, struct members **volume)
{
    AUTO(handle_release) struct handle *object = NULL;
    AS_SERVER;

    TRY(past_handle_is_wire(wire) ? -ESTALE : below_find(wire, &object));
    if (handle_is_export_root(object))
        return 0;
    if (handle_is_directory(object) && !handle_is_snapshot(object))
        return place_directory(object, volume);
    return export_current()->has_untagged_files ? place_file(object, volume) : -ESTALE;
}

int wire_decode(struct gsh_buffdesc *wire, struct members **volume)
{
    const int is_tagged = has_tag(wire);

    *volume = NULL;
    TRY(is_tagged);
    if (!is_tagged)
        return place_untagged(span_of(wire->addr, wire->len), volume) < 0 ? -ESTALE : 0;
    wire->len -= TAG_BYTES;
    return members_of_id((const uint8_t *)wire->addr + wire->len, volume);
}

int wire_make(struct handle *handle, struct members *volume, struct wire_handle *out)
{
    file_handle_v4_t head = {GANESHA_FH_VERSION, BYTE_ORDER == BIG_ENDIAN ? FH_FSAL_BIG_ENDIAN : 0,
                             .id.exports = htons(op_ctx->ctx_export->export_id)};
    struct gsh_buffdesc own = {out->bytes + sizeof head, sizeof out->bytes - sizeof head};

    handle->volume = volume;
    TRY(wire_encode(handle, &own));
    head.fs_len = own.len;
    memcpy(out->bytes, &head, sizeof head);
    out->size = sizeof head + own.len;
    return 0;
}

int wire_find(struct span whole, struct members *volume, struct handle **out)
{
    struct reader in = reader_of(whole);
    struct members *found;
    file_handle_v4_t head;
    struct wire_handle own;

    if (reader_copy(&in, &head, sizeof head) < 0 || head.fs_len > sizeof own.bytes ||
        reader_copy(&in, own.bytes, head.fs_len) < 0)
        return -ESTALE;
    struct gsh_buffdesc wire = {own.bytes, head.fs_len};

    TRY(wire_decode(&wire, &found));
    return found == volume && !past_handle_is_wire(span_of(own.bytes, wire.len))
               ? below_find(span_of(own.bytes, wire.len), out)
               : -ESTALE;
}

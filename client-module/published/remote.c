#include "client-module/published/remote.h"

#include "common/text.h"
#include "format/stage.h"

#include <sys/param.h>

enum {
    VOLUME_OPS = 3,
    STALE_ROUNDS_MAX = 16,
    READS_AT_ONCE = 32,
};

static struct nfs_call *call_at_volume(struct remote remote)
{
    struct nfs_call *call = nfs_call_new(remote.client, 0);

    if (call) {
        nfs_putrootfh(call);
        nfs_lookup(call, EXPORT_NAME);
        nfs_lookup(call, remote.volume_name);
        if (remote.snapshot_root)
            nfs_lookup(call, remote.snapshot_root);
    }
    return call;
}

/* A file can be replaced between its LOOKUP and its READ. */
static int read_file(struct remote remote, const char *folder, const char *name, uint32_t size,
                     struct nfs_call **call, struct span *out)
{
    int result = -ESTALE;

    for (unsigned round = 0; result == -ESTALE && round < STALE_ROUNDS_MAX; round++) {
        nfs_call_free(*call);
        *call = call_at_volume(remote);
        if (!*call)
            return -ENOMEM;
        if (folder)
            nfs_lookup(*call, folder);
        nfs_lookup(*call, name);
        nfs_read(*call, 0, size, out);
        result = nfs_call_run(*call);
    }
    const unsigned at_root = VOLUME_OPS + (remote.snapshot_root != NULL);

    if (result != -ENOENT || nfs_call_succeeded(*call) > at_root)
        return result;
    return nfs_call_succeeded(*call) == at_root && folder ? -ENODATA : -ESTALE;
}

int remote_read_index(struct remote remote, uint32_t size, struct nfs_call **call, struct span *out)
{
    return read_file(remote, PUBLISHED_NAME, PUBLISHED_INDEX_NAME, size, call, out);
}

int remote_read_record(struct remote remote, struct nfs_call **call, struct span *out)
{
    return read_file(remote, NULL, VOLUME_RECORD_NAME, RECORD_BYTES_MAX + 1, call, out);
}

struct reading {
    struct nfs_call *call;
    unsigned place; /* among the edition's segments */
    struct span bytes;
};

struct readings {
    struct reading ring[READS_AT_ONCE];
    unsigned sent;
    unsigned done;
};

static void readings_clear(struct readings *readings)
{
    for (unsigned i = 0; i < READS_AT_ONCE; i++)
        nfs_call_free(readings->ring[i].call);
}

static int send_read(struct remote remote, const struct segment_name *name, struct reading *reading)
{
    char file[SEGMENT_NAME_BYTES];

    reading->call = call_at_volume(remote);
    if (!reading->call)
        return -ENOMEM;
    segment_spell(name->digest, file);
    nfs_lookup(reading->call, PUBLISHED_NAME);
    nfs_lookup(reading->call, file);
    nfs_read(reading->call, 0, name->count * PUBLISHED_ENTRY_BYTES + 1, &reading->bytes);
    nfs_call_send(reading->call);
    return 0;
}

static int finish_read(struct readings *readings, struct edition *edition, int cache)
{
    struct reading *reading = &readings->ring[readings->done++ % READS_AT_ONCE];
    AUTO(nfs_call_free) struct nfs_call *call = TAKE(reading->call);
    const int result = nfs_call_wait(call);

    TRY(result == -ESTALE ? -ENOENT : result);
    return segment_new(&edition->index.segments[reading->place], reading->bytes, cache,
                       &edition->segments[reading->place]);
}

int remote_fill(struct remote remote, struct edition *edition, int cache)
{
    SCOPED(readings_clear) struct readings readings = {0};

    for (unsigned i = 0; i < edition->index.segment_count; i++) {
        if (edition->segments[i])
            continue;
        if (readings.sent - readings.done == READS_AT_ONCE)
            TRY(finish_read(&readings, edition, cache));
        struct reading *reading = &readings.ring[readings.sent++ % READS_AT_ONCE];

        reading->place = i;
        TRY(send_read(remote, &edition->index.segments[i], reading));
    }
    while (readings.done < readings.sent)
        TRY(finish_read(&readings, edition, cache));
    return 0;
}

int remote_ask_principal(struct remote remote, char out[256])
{
    AUTO(nfs_call_free) struct nfs_call *call = call_at_volume(remote);
    struct span caller = {0};

    if (!call)
        return -ENOMEM;
    nfs_getxattr(call, KEY_CALLER, &caller);
    TRY(nfs_call_run(call));
    return text_format(out, 256, "%.*s", (int)caller.size, (const char *)caller.data);
}

static int store(struct remote remote, struct span bytes, const char *key, struct span value)
{
    AUTO(nfs_call_free) struct nfs_call *call = call_at_volume(remote);

    if (!call)
        return -ENOMEM;
    for (size_t at = 0; at < bytes.size; at += RECORD_PIECE_BYTES_MAX)
        nfs_setxattr(call, KEY_RECORD,
                     span_of(bytes.data + at, MIN(bytes.size - at, RECORD_PIECE_BYTES_MAX)));
    nfs_setxattr(call, key, value);
    return nfs_call_run(call);
}

int remote_store_segment(struct remote remote, struct span bytes)
{
    return store(remote, bytes, KEY_SEGMENT, span_of(NULL, 0));
}

int remote_store_index(struct remote remote, struct span bytes,
                       const uint8_t replaces[DIGEST_BYTES])
{
    return store(remote, bytes, KEY_INDEX, span_of(replaces, DIGEST_BYTES));
}

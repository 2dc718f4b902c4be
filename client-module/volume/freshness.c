#include "client-module/volume/freshness.h"

#include "client-module/ledger/ledger.h"
#include "client-module/volume/fetch.h"
#include "format/stage.h"

struct ledger_entry freshness_entry(const struct version *version)
{
    struct ledger_entry entry = {
        .generation = version->generation,
        .flags = version->meta.stat.st_nlink ? 0 : LEDGER_GONE,
    };
    struct header header;

    version_header(version, &header);
    memcpy(entry.id, version->object_id, OBJECT_ID_BYTES);
    memcpy(entry.digest, version->digest, DIGEST_BYTES);
    entry.writer_count = header.writer_count;
    memcpy(entry.writers, header.writers, header.writer_count * sizeof *header.writers);
    return entry;
}

/* Whoever was removed can still seal under a retired epoch, so only a known state may be. */
static int check_epoch(struct volume *volume, const struct version *version, int64_t sent_ns)
{
    struct ledger_entry held = {0};

    if (!keyring_was_retired(volume->keyring, version->epoch, sent_ns))
        return 0;
    if (volume->ledger)
        TRY(ledger_recall(volume->ledger, version->object_id, &held));
    return memcmp(held.digest, version->digest, DIGEST_BYTES) == 0 ? 0 : REFUSED_RETIRED;
}

int freshness_note(struct volume *volume, const struct version *version, int64_t sent_ns,
                   uint64_t *held_generation)
{
    struct ledger_entry seen;
    struct ledger_entry held;

    *held_generation = 0;
    TRY(check_epoch(volume, version, sent_ns));
    if (!volume->ledger)
        return 0;
    seen = freshness_entry(version);
    TRY(ledger_note(volume->ledger, &seen, volume->writer_id, &held));
    *held_generation = held.generation;
    return ledger_entry_compare(&held, &seen) == LEDGER_FORKED ? REFUSED_FORK : 0;
}

int freshness_ask_again(struct volume *volume, const struct version *version,
                        const struct nfs_fh *fh, struct version **out)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(volume->store.client, 0);
    struct span header;
    int result;

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, fh);
    nfs_getxattr(call, KEY_HEADER, &header);
    result = nfs_call_run(call);
    TRY(result == -ENOENT || result == -ENODATA ? -ESTALE : fetch_result(result));
    TRY(version_open(volume->keyring, header, out));
    return memcmp((*out)->object_id, version->object_id, OBJECT_ID_BYTES) == 0 ? 0 : -ESTALE;
}

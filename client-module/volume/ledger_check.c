#include "client-module/volume/ledger_check.h"

#include "client-module/ledger/ledger.h"
#include "client-module/source/server.h"

static int check_epoch(struct volume *volume, const struct version *version, int64_t sent_ns)
{
    const enum verdict verdict = freshness_judge_epoch(volume->keyring, version, NULL, sent_ns);
    struct ledger_entry held;

    if (verdict == VERDICT_SOUND || !volume->ledger)
        return verdict;
    TRY(ledger_recall(volume->ledger, version->object_id, &held));
    return freshness_judge_epoch(volume->keyring, version, &held, sent_ns);
}

int volume_note_version(struct volume *volume, const struct version *version, int64_t sent_ns,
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
    return freshness_judge(&held, &seen) == VERDICT_FORK ? VERDICT_FORK : 0;
}

int volume_ask_again(struct volume *volume, const struct version *version, const struct nfs_fh *fh,
                     struct version **out)
{
    SCOPED(server_source_close)
    struct server_source server = server_source_of(volume->store.client, fh, false);
    struct span header;
    int result = server.source.ops->read(&server.source, &header, NULL, 0);

    if (result == 0)
        result = version_accept(volume->keyring, header,
                                (struct expected){.id = version->object_id}, out);
    return result == -ENOENT || result == -ENODATA || result == VERDICT_MISPLACED ? -ESTALE
                                                                                  : result;
}

/* Keeping an open share at its latest record and published ledger, and holding it to a head. */
#include "client-module/published/head.h"
#include "client-module/published/publish.h"
#include "client-module/share/share.h"
#include "common/log.h"

static int check_head(const char *text, const uint8_t volume_id[VOLUME_ID_BYTES],
                      const struct edition *edition, struct fault *fault)
{
    struct volume_head head;

    TRY(head_parse(text, &head, fault));
    return head_check(&head, volume_id, &edition->index, fault);
}

static int read_published(const struct share *share, const struct keyring *keyring,
                          struct published *published, struct fault *fault)
{
    const int result =
        published_read(published, share->no_ledger ? PUBLISHED_INDEX : share->depth, fault);

    if (result < 0 && share->bears_damage && !share->head &&
        published_refusal(published).verdict == VERDICT_DAMAGED) {
        log_warning("%s", fault->text);
        *fault = (struct fault){0};
        return 0;
    }
    TRY(result);
    AUTO(edition_release) struct edition *edition = published_edition(published);

    return share->head ? check_head(share->head, keyring_facts(keyring).volume_id, edition, fault)
                       : 0;
}

int share_follow(struct share *share, struct keyring *keyring, struct span record,
                 struct fault *fault)
{
    AUTO(published_free) struct published *published = NULL;

    TRY(record_explain(
        record_watch_new(share->client, share_volume_name(share), keyring, record, &share->watch),
        fault));
    if (share->no_ledger && !share->head)
        return 0;
    if (!share->no_ledger)
        TRY(ledger_open(keyring_facts(keyring).volume_id, &share->ledger, fault));
    TRY(record_explain(published_new(share_remote(share), keyring, share->ledger, &published),
                       fault));
    TRY(read_published(share, keyring, published, fault));
    if (!share->no_ledger)
        share->published = TAKE(published);
    return 0;
}

int share_peek_head(const struct share *share, const uint8_t volume_id[VOLUME_ID_BYTES],
                    struct fault *fault)
{
    AUTO(nfs_call_free) struct nfs_call *call = NULL;
    AUTO(edition_release) struct edition *edition = NULL;
    struct span stored = {0};

    if (!share->head)
        return 0;
    int result = remote_read_index(share_remote(share), INDEX_BYTES_MAX + 1, &call, &stored);

    if (result == 0 || result == -ENOENT || result == -ENODATA)
        result = edition_parse(stored, &edition);
    if (result == VERDICT_DAMAGED)
        return FAIL(fault, FAULT_INTEGRITY, "the published ledger is damaged; run 'rtnfs verify'");
    TRY(published_explain(result, "read", fault));
    return check_head(share->head, volume_id, edition, fault);
}

void share_publish_record(const struct share *share)
{
    struct fault fault;

    if (share->published && published_head(share->published).position &&
        publish(share->published, &(struct publication){.is_hurried = true}, &fault) < 0)
        log_warning("%s", fault.text);
}

int share_take_head(const struct share *share, struct ledger_head *out, struct fault *fault)
{
    TRY(published_read(share->published, PUBLISHED_WHOLE, fault));
    TRY(publish(share->published, &(struct publication){.is_hurried = true}, fault));
    *out = published_head(share->published);
    return 0;
}

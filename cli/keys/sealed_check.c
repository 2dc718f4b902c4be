#include "cli/keys/sealed_check.h"

#include "client-module/volume/read/fetch.h"
#include "client-module/volume/records.h"
#include "common/text.h"
#include "format/stage.h"
#include "object/sealed.h"
#include "tools/walker/each_object.h"

#include <inttypes.h>
#include <string.h>

#define OR_DISCARD "or give them up with --discard-sealed"

struct check {
    const struct record *before;
    struct record after;
    const struct past_epoch *leaving;
    /* Names of sealed files that the server has counted, and that are still to be seen. */
    uint64_t unseen;
    /* Those of them in which the leaver has a part. */
    uint8_t ids[SEALED_IDS_MAX][OBJECT_ID_BYTES];
    size_t id_count;
    bool leaver_has_more;
    bool has_walked;
    struct fault *fault;
};

static void check_clear(struct check *check)
{
    record_clear(&check->after);
}

static int count_sealed(const struct share *share, struct check *check)
{
    AUTO(nfs_call_free)
    struct nfs_call *call = record_call_new(share->client, share_volume_name(share));
    char key[sizeof KEY_SEALED + sizeof check->leaving->principal];
    struct span value = {0};
    uint8_t has_more;

    if (!call)
        return -ENOMEM;
    TRY(text_format(key, sizeof key, KEY_SEALED "%s", check->leaving->principal));
    nfs_getxattr(call, key, &value);
    TRY(nfs_call_run(call));
    struct reader in = reader_of(value);

    TRY(reader_u64(&in, &check->unseen));
    TRY(reader_u8(&in, &has_more));
    check->leaver_has_more = has_more;
    while (in.rest.size && check->id_count < SEALED_IDS_MAX)
        TRY(reader_copy(&in, check->ids[check->id_count++], OBJECT_ID_BYTES));
    return reader_end(&in);
}

static void note_seen(struct check *check, const uint8_t id[OBJECT_ID_BYTES])
{
    for (size_t i = check->id_count; i-- > 0;)
        if (memcmp(check->ids[i], id, OBJECT_ID_BYTES) == 0)
            memmove(check->ids[i], check->ids[--check->id_count], OBJECT_ID_BYTES);
    check->unseen -= check->unseen > 0; /* it may have been sealed since the count */
}

static const struct record_slot *opener_in(const struct record *record,
                                           const struct sealed_key *key)
{
    const struct record_slot *slot = NULL;

    for (size_t at = 0; !slot && at < key->wraps.size; at += SEALED_WRAP_BYTES)
        slot = record_slot_holding(record, key->wraps.data + at);
    return slot;
}

static int check_file(void *context, const char *path, struct store_object *object)
{
    struct check *check = context;
    SCOPED(view_close) struct view view = view_of(object_of(object));
    struct sealed_key key;
    struct span list;

    TRY(fetch_current(&view, INT64_MIN, NULL, 0));
    if (!view.version->has_sealed_ranges)
        return 0;
    TRY(fetch_current(&view, INT64_MIN, &(struct want){.kind = WANT_EXTENSIONS}, 1));
    TRY(view_extensions(&view, &list));
    for (struct reader in = reader_of(list); sealed_next(&in, &key) > 0;)
        if (key.number && opener_in(check->before, &key) && !opener_in(&check->after, &key))
            return FAIL(check->fault, FAULT_OTHER,
                        "only the key slot '%s' opens the blocks from %" PRIu64
                        " of %.400s, so nothing was changed; first give the range a reader, or "
                        "add a slot and run 'rtnfs rekey' from the old one, " OR_DISCARD,
                        opener_in(check->before, &key)->name, key.first, path);
    note_seen(check, view.version->object_id);
    return !check->unseen && !check->id_count && !check->leaver_has_more;
}

static int check_leaver(const struct share *share, const struct keyring *keyring,
                        struct check *check)
{
    struct each_object each = {share->client, share_volume_name(share), keyring, check_file,
                               .context = check};
    struct fault *fault = check->fault;

    check->id_count = 0;
    int result = count_sealed(share, check);

    if (result < 0)
        return FAIL(fault, result == -ETIMEDOUT ? FAULT_UNREACHABLE : FAULT_OTHER,
                    "the server cannot say whether the volume has sealed ranges (%s), so nothing "
                    "was changed; try again, " OR_DISCARD,
                    result == -ENODATA ? "it needs an upgrade" : strerror(-result));
    if (!check->unseen || (check->has_walked && !check->id_count && !check->leaver_has_more))
        return 0;
    TRY(each_object_run(&each, fault));
    check->has_walked = true;
    if ((check->id_count || check->leaver_has_more) && each.skipped)
        return FAIL(fault, FAULT_OTHER,
                    "%s owns or may read sealed files where you cannot look, which may open only "
                    "with the key "
                    "slot '%s', so nothing was changed; have them moved where you can, " OR_DISCARD,
                    check->leaving->principal, check->leaving->name);
    return 0;
}

int sealed_check(const struct share *share, const struct keyring *keyring,
                 const struct record *record, struct span later_record, struct fault *fault)
{
    SCOPED(check_clear) struct check check = {record, .fault = fault};

    TRY(record_explain(record_decode(later_record, &check.after), fault));
    for (uint32_t epoch = record->summary.epoch; epoch < check.after.summary.epoch; epoch++) {
        check.leaving = &check.after.past[epoch - 1];
        if (check.leaving->ending != ENDING_INHERITED && !check.leaving->was_unvouched)
            TRY(check_leaver(share, keyring, &check));
    }
    return 0;
}

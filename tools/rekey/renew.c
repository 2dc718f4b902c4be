#include "tools/rekey/renew.h"

#include "client-module/volume/update/txn.h"
#include "tools/rekey/convert.h"
#include "tools/rekey/reseal.h"

#include <sys/param.h>

struct renewal {
    const struct rekey *rekey;
    struct object *object;
    const char *path;
    struct {
        uint64_t first;
        uint64_t end;
    } writable[GUARD_RANGES_MAX];
    size_t writable_count;
    bool has_left;
};

/* For when no block uses them, or none will once the edit is sealed. */
static int drop_old_keys(struct edit *edit, const void *argument)
{
    const uint32_t *epoch = argument;

    for (unsigned i = 0; i < edit->header.key_count; i++)
        if (edit->header.keys[i].epoch < *epoch)
            edit->header.keys[i].live = 0;
    edit->keys_changed = true;
    return edit_prepare_key(edit);
}

static bool is_small(const struct version *version)
{
    return version->blocks <= TOP_ENTRIES && !version->has_sealed_ranges;
}

static int renew_at_once(struct edit *edit, const void *argument)
{
    const struct rekey *rekey = argument;
    const uint64_t old_keys = convert_old_keys(&edit->header, rekey->epoch);

    if (!is_small(edit->view->version))
        return -EFBIG;
    TRY(fetch_missing(edit->view, &(struct want){WANT_BLOCKS, 0, edit->header.blocks}, 1));
    for (uint64_t i = 0; i < edit->header.blocks; i++) {
        const uint8_t *entry = edit->header.top[i];
        uint8_t *block;

        if (!entry_is_hole(entry) && old_keys >> entry_key_of(entry).index & 1)
            TRY(edit_block(edit, i, &block));
    }
    return drop_old_keys(edit, &rekey->epoch);
}

static int add_new_key(struct edit *edit, const void *argument)
{
    (void)argument;
    return edit_prepare_key(edit);
}

/* The guard's hint. Without rules, and past the end of a full list, the server will say. */
static int find_writable(struct renewal *renewal)
{
    AUTO(nfs_call_free)
    struct nfs_call *call = nfs_call_new(renewal->object->volume->store.client, 0);
    struct nfs_fh fh = object_handle(renewal->object);
    struct span hint = {0};
    uint8_t has_rules = 0;
    size_t count = 0;

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, &fh);
    nfs_getxattr(call, KEY_GUARD, &hint);
    int result = nfs_call_run(call);
    TRY(result == -ENODATA ? 0 : server_result(result));
    struct reader in = reader_of(hint);

    if (reader_u8(&in, &has_rules) < 0 || !has_rules) {
        renewal->writable[count].first = 0;
        renewal->writable[count++].end = BLOCKS_MAX;
    }
    while (count < GUARD_RANGES_MAX && reader_u64(&in, &renewal->writable[count].first) == 0 &&
           reader_u64(&in, &renewal->writable[count].end) == 0)
        count++;
    if (count == GUARD_RANGES_MAX)
        renewal->writable[count - 1].end = BLOCKS_MAX;
    renewal->writable_count = count;
    return 0;
}

/* These two say whether the zone's first block is so, and end it where that may change. */

static bool is_writable(const struct renewal *renewal, struct conversion *zone)
{
    for (size_t i = 0; i < renewal->writable_count; i++) {
        if (renewal->writable[i].end <= zone->first)
            continue;
        const bool inside = renewal->writable[i].first <= zone->first;

        zone->end = MIN(zone->end, inside ? renewal->writable[i].end : renewal->writable[i].first);
        return inside;
    }
    return false;
}

static bool is_closed(struct span list, struct conversion *zone, struct sealed_key *out)
{
    const struct keyring *keyring = zone->object->volume->keyring;

    for (struct reader in = reader_of(list); sealed_next(&in, out) > 0;) {
        if (out->end <= zone->first || sealed_is_mine(keyring, out))
            continue;
        if (out->first <= zone->first) {
            zone->end = MIN(zone->end, out->end);
            return true;
        }
        zone->end = MIN(zone->end, out->first);
    }
    return false;
}

/* Converts what it may of the blocks whose data keys are older than the epoch. */
static int convert_zones(struct renewal *renewal, struct view *view, uint32_t epoch)
{
    struct conversion zone = {renewal->object, .epoch = epoch};
    struct workers *workers = renewal->rekey->workers;
    struct span list = {0};
    struct header header;

    version_header(view->version, &header);
    if (header.has_sealed_ranges)
        TRY(view_extensions(view, &list));
    for (; zone.first < header.blocks; zone.first = zone.end) {
        struct sealed_key key;

        zone.end = header.blocks;
        const bool closed = is_closed(list, &zone, &key);

        if (!closed && is_writable(renewal, &zone)) {
            TRY(convert_blocks(workers, &zone));
            continue;
        }
        const int needed = convert_is_needed(workers, &zone);

        TRY(needed);
        if (!needed)
            continue;
        renewal->has_left = true;
        renewal->rekey->leave(
            renewal->rekey, &(struct leftover){closed ? LEFT_SEALED : LEFT_DENIED, 0, renewal->path,
                                               closed ? key.owner : header.principal, zone.first,
                                               zone.end, view->version->oldest_epoch});
    }
    return 0;
}

/*
 * Once the last data key is in the header, no writer goes back to an earlier one. So a scan that
 * leaves no block under those may drop them, whatever their counts say. In a crowded table the last
 * key is old itself, and goes in a second pass. Returns 1 when nothing is left to do.
 */
static int renew_pass(struct renewal *renewal)
{
    SCOPED(view_close) struct view view = view_of(renewal->object);
    struct header header;

    TRY(txn_update(renewal->object, add_new_key, NULL));
    TRY(fetch_current(&view, INT64_MIN, NULL, 0));
    if (view.version->has_sealed_ranges)
        TRY(fetch_current(&view, INT64_MIN, &(struct want){.kind = WANT_EXTENSIONS}, 1));
    version_header(view.version, &header);
    const uint32_t epoch = MIN(header.keys[header.key_count - 1].epoch, renewal->rekey->epoch);

    TRY(convert_zones(renewal, &view, epoch));
    if (renewal->has_left)
        return 1;
    TRY(fetch_current(&view, INT64_MIN, NULL, 0));
    if (view.version->oldest_epoch < epoch)
        TRY(txn_update(renewal->object, drop_old_keys, &epoch));
    return epoch == renewal->rekey->epoch;
}

static void leave_closed_ranges(const struct renewal *renewal, struct view *view)
{
    struct sealed_key key;
    struct span list;

    if (!view->version->has_sealed_ranges ||
        fetch_current(view, INT64_MIN, &(struct want){.kind = WANT_EXTENSIONS}, 1) < 0 ||
        view_extensions(view, &list) < 0)
        return;
    for (struct reader in = reader_of(list); sealed_next(&in, &key) > 0;)
        if (key.state != SEALED_FORMER && !sealed_is_mine(view->object->volume->keyring, &key))
            renewal->rekey->leave(renewal->rekey, &(struct leftover){LEFT_SEALED, 0, renewal->path,
                                                                     key.owner, key.first, key.end,
                                                                     view->version->oldest_epoch});
}

int renew_object(const struct rekey *rekey, struct object *object, const char *path)
{
    struct renewal renewal = {rekey, object, .path = path};
    SCOPED(view_close) struct view view = view_of(object);
    int result = -EFBIG;

    TRY(fetch_current(&view, INT64_MIN, NULL, 0));
    if (view.version->has_sealed_ranges) {
        const int refreshed = reseal_refresh(rekey->workers, object);

        TRY(refreshed == -EACCES ? 0 : refreshed);
        if (view.version->oldest_epoch >= rekey->epoch)
            return 0;
    }
    if (is_small(view.version))
        result = txn_update(object, renew_at_once, rekey);
    if (result == 0) {
        rekey->workers->blocks_converted += MIN(view.version->live_blocks, view.version->blocks);
        return 1;
    }
    if (result != -EFBIG && result != -EACCES)
        return result;
    TRY(find_writable(&renewal));
    for (unsigned rounds = 0; result <= 0;) {
        TRY(fetch_round(object, &rounds));
        result = renew_pass(&renewal);
        if (result == -EACCES && !renewal.has_left)
            leave_closed_ranges(&renewal, &view);
        TRY(verdict_is_open(result) ? 0 : result);
    }
    return !renewal.has_left;
}

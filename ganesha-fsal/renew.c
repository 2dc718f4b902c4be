/*
 * The log knows objects by their headers, so this cannot be a transaction. It need not be: a crash
 * leaves the old body, the new one, or none, and the last is only the damage that was being mended.
 */
#include "ganesha-fsal/renew.h"

#include "common/files.h"
#include "common/text.h"
#include "format/digest.h"
#include "ganesha-fsal/epochs.h"
#include "ganesha-fsal/journal/gate.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/lease/table.h"
#include "ganesha-fsal/lease/writers.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/snapshot/updates.h"
#include "ganesha-fsal/transaction/create.h"
#include "ganesha-fsal/usage/dir_size.h"
#include "keymgmt/record.h"

typedef char stored_name[2 * NAME_HASH_BYTES + 1];

static int draw_name(stored_name out)
{
    uint8_t bytes[NAME_HASH_BYTES];

    TRY(random_fill(bytes, sizeof bytes));
    text_hex(bytes, sizeof bytes, out);
    out[0] = '0'; /* which marks what repair has finished with, where it keeps originals */
    return 0;
}

static int check_record(struct handle *root, const struct header *header)
{
    AUTO(handle_release) struct handle *record = NULL;
    uint8_t prefix[RECORD_PREFIX_BYTES];
    struct record_summary summary;
    size_t size = sizeof prefix;

    TRY(below_read_file(root, VOLUME_RECORD_NAME, &record, prefix, &size));
    if (record_peek(span_of(prefix, size), &summary) < 0)
        return -EINVAL;
    return memcmp(summary.volume_id, header->volume_id, VOLUME_ID_BYTES) == 0 ? 0 : -EXDEV;
}

/* A volume's root must agree with its record, and any other directory with its parent. */
static int check_volume(struct handle *directory, const struct header *header)
{
    AUTO(handle_release) struct handle *parent = NULL;
    AUTO(handle_release) struct handle *body = NULL;
    struct xattr_value stored;
    struct header above;
    struct span sealed;

    TRY(below_lookup(directory, "..", NULL, &parent));
    if (handle_is_export_root(parent))
        return check_record(directory, header);
    TRY(reserved_body_of(parent, &body));
    TRY(below_xattr_get(body, KEY_HEADER, &stored));
    if (header_decode(span_of(stored.bytes, stored.size), &above, &sealed) < 0)
        return -EINVAL;
    return memcmp(above.volume_id, header->volume_id, VOLUME_ID_BYTES) == 0 ? 0 : -EXDEV;
}

static int check_request(struct handle *directory, struct span value, struct stage *stage,
                         struct header *header)
{
    struct request *request;
    struct span sealed;

    TRY(request_current(&request));
    TRY(request_may_write());
    TRY(role_require(ROLE_MEMBER));
    if (!handle_is_directory(directory) || handle_is_export_root(directory))
        return -EPERM;
    if (stage_decode(value, stage) < 0 || header_decode(stage->header, header, &sealed) < 0 ||
        stage->flags || stage->mode || header->blocks || header->spill_bytes)
        return -EINVAL;
    if (strcmp(header->principal, request->principal) != 0)
        return -EPERM;
    return check_volume(directory, header);
}

/* No header at all has a digest of zeros. */
static int compare_old(struct handle *directory, struct handle *old, const struct stage *stage)
{
    AUTO(handle_release) struct handle *now = NULL;
    uint8_t digest[DIGEST_BYTES] = {0};
    struct xattr_value stored;

    TRY(below_lookup_if_present(directory, DIRECTORY_BODY_NAME, &now));
    if (now != old && !handle_same(now, old))
        return -ECONFLICT;
    int result = old && old->base.type == REGULAR_FILE ? below_xattr_get(old, KEY_HEADER, &stored)
                                                       : -ENODATA;
    if (result != -ENODATA) {
        TRY(result);
        TRY(digest_of(span_of(stored.bytes, stored.size), digest));
    }
    return memcmp(digest, stage->expected, DIGEST_BYTES) == 0 ? 0 : -ECONFLICT;
}

static int install(struct handle *directory, struct handle *old, struct handle *body,
                   const char *name, struct span header)
{
    AS_SERVER;

    TRY(reserved_mark(directory, DIRECTORY_BODY_NAME, body));
    TRY(below_xattr_set(body, KEY_HEADER, header, SETXATTR4_CREATE));
    TRY(below_sync_on_ceph(body, NULL));
    /* No record about the old body may be replayed in the new one's directory. */
    TRY(journal_checkpoint(journal_current()));
    if (old)
        TRY(below_rename(old, directory, DIRECTORY_BODY_NAME, directory, name));
    TRY(below_rename(body, temp_dir_current(), name, directory, DIRECTORY_BODY_NAME));
    if (old)
        TRY(dir_size_move(old, body));
    return journal_checkpoint(journal_current());
}

int renew_directory(struct handle *directory, struct span value)
{
    AUTO(handle_release) struct handle *old = NULL;
    AUTO(handle_release) struct handle *body = NULL;
    SCOPED(lock_set_release) struct lock_set locks = {0};
    SCOPED(epochs_leave) struct epoch_pass pass = {0};
    SCOPED(history_leave) struct history_pass history = {0};
    /* The old body stays, as a file. */
    SCOPED(quota_end)
    struct usage_pass usage = {{CHARGE_INODE_BYTES, 1}, CHARGE_INODE_BYTES, .is_unlogged = true};
    struct lease_conflict conflict = {0};
    struct header header;
    struct stage stage;
    struct facts facts;
    stored_name name;

    TRY(check_request(directory, value, &stage, &header));
    TRY(journal_check(journal_current()));
    TRY(writers_check_awaited(directory->volume));
    TRY(below_facts(directory, &facts));
    if (!role_owns(directory, &facts))
        return -EPERM;
    TRY(below_lookup_if_present(directory, DIRECTORY_BODY_NAME, &old));
    lock_set_add(&locks, handle_key(directory));
    if (old)
        lock_set_add(&locks, handle_key(old));
    lock_set_take(&locks, LOCK_ALONE);
    TRY(compare_old(directory, old, &stage));
    if (old)
        leases_recall(handle_key(old), USE_WRITE, NO_MOUNT, &conflict);
    if (conflict.free_ns)
        return -EAGAIN;
    TRY(epochs_enter(&pass, &header));
    TRY(request_confirm_role());
    TRY(history_enter(header.volume_id, &history));
    TRY(quota_begin(&usage, header.volume_id, NULL));
    WITH_GATE(journal_gate(journal_current()));
    TRY(draw_name(name));
    TRY(updates_save_renewal(&history, &usage, directory, old, name));
    /* What a failure leaves in the temp directory goes at the next start. */
    TRY(below_create(temp_dir_current(), name, (facts.mode | S_IRWXU) & ACCESSPERMS, NULL,
                     FSAL_O_RDWR, &body));
    int result = install(directory, old, body, name, stage.header);
    if (result == 0)
        quota_applied(&usage);
    handle_invalidate(directory, FSAL_UP_INVALIDATE_ATTRS);
    return result;
}

/* RFC 8276, and the keys through which clients read headers and build transactions. */
#include "common/text.h"
#include "format/published.h"
#include "ganesha-fsal/batch/batch.h"
#include "ganesha-fsal/header_scan.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/lease/headers.h"
#include "ganesha-fsal/lease/holders.h"
#include "ganesha-fsal/lease/table.h"
#include "ganesha-fsal/lease/writers.h"
#include "ganesha-fsal/methods/methods.h"
#include "ganesha-fsal/published/publication.h"
#include "ganesha-fsal/renew.h"
#include "ganesha-fsal/replace.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/adoption.h"
#include "ganesha-fsal/rights/last_writer.h"
#include "ganesha-fsal/rights/mdcache.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/snapshot/changes.h"
#include "ganesha-fsal/snapshot/orders.h"
#include "ganesha-fsal/transaction/transaction.h"
#include "ganesha-fsal/usage/counts.h"

enum {
    LIST_BYTES_MAX = 65536 /* as in Linux */
};

/* Ganesha ends a key with a NUL, but does not look for one inside it. */
static int key_of(const xattrkey4 *name, const char **out)
{
    TRY(request_admit());
    if (!name->utf8string_len || memchr(name->utf8string_val, 0, name->utf8string_len))
        return -EINVAL;
    *out = name->utf8string_val;
    return name->utf8string_len > XATTR_KEY_BYTES_MAX ? -ENAMETOOLONG : 0;
}

static bool is_ours(const char *key)
{
    return strncmp(key, KEY_HEADER, strlen(KEY_HEADER)) == 0;
}

/* Ganesha checks nothing. As RFC 8276 suggests, xattrs have the permissions of the data. */
static int check_access(struct handle *object, fsal_accessflags_t wanted)
{
    struct facts facts;

    TRY(below_facts(object, &facts));
    /* As in xattr(7): a directory that everybody may write is not theirs to fill with xattrs. */
    if (wanted == FSAL_W_OK && handle_is_directory(object) && (facts.mode & S_ISVTX) &&
        !role_owns(object, &facts))
        return -EPERM;
    return role_access_by_mode(object, &facts, wanted);
}

static int check_change(struct handle *object, const char *key)
{
    if (is_ours(key))
        return -EPERM;
    TRY(request_may_write());
    TRY(role_require(ROLE_MEMBER));
    TRY(journal_check(journal_current()));
    return check_access(object, FSAL_W_OK);
}

static int write_applied(const char *digits, struct writer *out)
{
    uint64_t mount_id;

    TRY(text_unhex(digits, &mount_id, sizeof mount_id));
    return numbers_describe(journal_numbers(journal_current()), be64toh(mount_id), out);
}

static int write_owned(struct handle *object, struct writer *out)
{
    struct facts facts;

    TRY(below_facts(object, &facts));
    writer_u8(out, role_owns(object, &facts));
    return 0;
}

/* Returns 1 if the key is none of those whose value is written out on the spot. */
static int get_news(struct handle *object, const char *key, struct xattr_value *out)
{
    struct writer value = writer_of(out->bytes, XATTR_VALUE_BYTES_MAX);
    bool may_write;
    int result = 0;

    if (strcmp(key, KEY_RECALLS) == 0)
        TRY(holders_answer(&value));
    else if (strcmp(key, KEY_MADE) == 0)
        TRY(batch_write_made(&value));
    else if (strcmp(key, KEY_BURST) == 0)
        writer_u8(&value, leases_may_grant(&may_write) && may_write);
    else if (strcmp(key, KEY_ROOM) == 0)
        TRY(counts_describe(object, &value));
    else if (strncmp(key, KEY_APPLIED, strlen(KEY_APPLIED)) == 0)
        TRY(write_applied(key + strlen(KEY_APPLIED), &value));
    else if (strcmp(key, KEY_OWNED) == 0)
        TRY(write_owned(object, &value));
    else if (strcmp(key, KEY_WRITER) == 0)
        TRY(last_writer_describe(object, &value));
    else if (strncmp(key, KEY_GROUPS, strlen(KEY_GROUPS)) == 0)
        TRY(adoption_take_groups(object, key + strlen(KEY_GROUPS), &value));
    else if (strncmp(key, KEY_CHANGES, strlen(KEY_CHANGES)) == 0)
        TRY(changes_write_live(object, key, &value));
    else
        result = orders_get(object, key, &value);
    out->size = value.size;
    return result;
}

static int forget_numbers(struct span value)
{
    struct reader in = reader_of(value);
    uint64_t mount_id;

    if (reader_u64(&in, &mount_id) < 0 || reader_end(&in) < 0)
        return -EINVAL;
    numbers_forget(journal_numbers(journal_current()), mount_id);
    return 0;
}

static int get_guard(struct handle *object, struct xattr_value *out)
{
    struct request *request;

    TRY(request_current(&request));
    struct writer value = writer_of(out->bytes, sizeof out->bytes);
    if (request->inquiry)
        mdcache_answer(object, request);
    else
        guard_describe(object, request, &value);
    out->size = value.size;
    return 0;
}

static int get_caller(bool wants_member, struct xattr_value *out)
{
    struct request *request;

    TRY(request_current(&request));
    const char *principal = wants_member ? request_member(request) : request->principal;

    out->size = strlen(principal);
    memcpy(out->bytes, principal, out->size);
    return 0;
}

static int get_sealed(struct handle *object, const char *principal, struct xattr_value *out)
{
    struct writer value = writer_of(out->bytes, XATTR_VALUE_BYTES_MAX);

    TRY(reserved_check_volume(object));
    TRY(header_scan_list_sealed(object, members_volume_id(object->volume), principal, &value));
    out->size = value.size;
    return 0;
}

static int get_value(struct handle *object, const xattrkey4 *name, struct xattr_value *out)
{
    const char *key;

    TRY(key_of(name, &key));
    if (headers_is_key(key))
        return headers_get(object, key, out);
    if (strcmp(key, KEY_GUARD) == 0)
        return get_guard(object, out);
    if (strcmp(key, KEY_CALLER) == 0 || strcmp(key, KEY_MEMBER) == 0)
        return get_caller(strcmp(key, KEY_MEMBER) == 0, out);
    if (strncmp(key, KEY_SEALED, strlen(KEY_SEALED)) == 0)
        return get_sealed(object, key + strlen(KEY_SEALED), out);
    if (strcmp(key, KEY_CHALLENGE) == 0) {
        out->size = PUBLIC_KEY_BYTES;
        return replace_challenge(out->bytes);
    }
    const int result = get_news(object, key, out);

    if (result <= 0)
        return result;
    TRY(check_access(object, FSAL_R_OK));
    return is_ours(key) ? -ENODATA : below_xattr_get(object, key, out);
}

static fsal_status_t rtp_getxattr(struct fsal_obj_handle *object, xattrkey4 *name,
                                  xattrvalue4 *result)
{
    struct xattr_value value;
    int error = get_value(handle_of(object), name, &value);

    compat_xattr_result(result, value.bytes, error < 0 ? 0 : value.size);
    return status_of(error);
}

static int finish_change(struct handle *object)
{
    handle_invalidate(object, FSAL_UP_INVALIDATE_ATTRS);
    TRY(below_sync_on_ceph(object, NULL));
    return journal_sync_xattrs(journal_current());
}

static int set_value(struct handle *object, setxattr_option4 option, const xattrkey4 *name,
                     struct span value)
{
    struct name_change none = {.kind = NAME_NONE};
    const char *key;

    TRY(key_of(name, &key));
    if (option > SETXATTR4_REPLACE)
        return -EINVAL;
    writers_note_grace_end();
    if (strcmp(key, KEY_REPORT) == 0)
        return holders_take_report(object, value);
    if (strcmp(key, KEY_RECALL) == 0)
        return value.size ? -EINVAL : headers_recall(object);
    if (strcmp(key, KEY_NUMBER) == 0)
        return transaction_set_number(value);
    if (strcmp(key, KEY_FORGET) == 0)
        return forget_numbers(value);
    if (strcmp(key, KEY_MANIFEST) == 0)
        return batch_add_manifest(object, value);
    if (strcmp(key, KEY_BATCH) == 0)
        return value.size ? -EINVAL : batch_commit();
    if (strcmp(key, KEY_STAGE) == 0)
        return transaction_stage(object, value);
    if (strcmp(key, KEY_RECORD) == 0)
        return transaction_add_record(object, value);
    if (strcmp(key, KEY_REPLACE) == 0)
        return replace_record(object, value);
    if (strcmp(key, KEY_SEGMENT) == 0)
        return value.size ? -EINVAL : publication_add_segment(object);
    if (strcmp(key, KEY_INDEX) == 0)
        return publication_replace_index(object, value);
    if (strcmp(key, KEY_COMMIT) == 0)
        return value.size ? -EINVAL : transaction_commit(&none);
    if (strcmp(key, KEY_INHERIT) == 0)
        return value.size ? -EINVAL : transaction_set_predecessor(object);
    if (strcmp(key, KEY_KEEP) == 0)
        return value.size ? -EINVAL : kept_add(object);
    if (strcmp(key, KEY_RENEW) == 0)
        return renew_directory(object, value);
    if (strcmp(key, KEY_SCRUB) == 0) {
        TRY(value.size ? -EINVAL : request_may_write());
        TRY(role_require(ROLE_MEMBER));
        return journal_scrub(journal_current());
    }
    const int result = orders_set(object, key, value);

    if (result <= 0)
        return result;
    TRY(check_change(object, key));
    if (object->volume)
        TRY(quota_check_absent(members_volume_id(object->volume)));
    TRY(below_xattr_set(object, key, value, option));
    return finish_change(object);
}

static fsal_status_t rtp_setxattr(struct fsal_obj_handle *object, setxattr_option4 option,
                                  xattrkey4 *name, xattrvalue4 *value)
{
    return status_of(set_value(handle_of(object), option, name,
                               span_of(value->utf8string_val, value->utf8string_len)));
}

static int remove_value(struct handle *object, const xattrkey4 *name)
{
    const char *key;

    TRY(key_of(name, &key));
    TRY(check_change(object, key));
    TRY(below_xattr_remove(object, key));
    return finish_change(object);
}

static fsal_status_t rtp_removexattr(struct fsal_obj_handle *object, xattrkey4 *name)
{
    return status_of(remove_value(handle_of(object), name));
}

/* In the form of listxattr(2), which is what Ganesha's helper takes. */
static void add_to_list(const char *key, void *list)
{
    if (is_ours(key))
        return;
    writer_copy(list, "user.", strlen("user."));
    writer_copy(list, key, strlen(key) + 1);
}

static int list_keys(struct handle *object, struct writer *list)
{
    TRY(request_admit());
    TRY(check_access(object, FSAL_R_OK));
    TRY(below_xattr_list(object, add_to_list, list));
    return writer_end(list);
}

static fsal_status_t rtp_listxattrs(struct fsal_obj_handle *object, count4 max_bytes,
                                    nfs_cookie4 *cookie, bool_t *at_end, xattrlist4 *keys)
{
    char bytes[LIST_BYTES_MAX];
    struct writer list = writer_of(bytes, sizeof bytes);
    int result = list_keys(handle_of(object), &list);

    if (result < 0)
        return status_of(result);
    return fsal_listxattr_helper(bytes, list.size, max_bytes, cookie, at_end, keys);
}

void methods_add_xattr(struct fsal_obj_ops *methods)
{
    methods->getxattrs = rtp_getxattr;
    methods->setxattrs = rtp_setxattr;
    methods->removexattrs = rtp_removexattr;
    methods->listxattrs = rtp_listxattrs;
}

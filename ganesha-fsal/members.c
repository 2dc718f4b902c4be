#include "ganesha-fsal/members.h"

#include "common/clock.h"
#include "common/text.h"
#include "format/stage.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/epochs.h"
#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/member_list.h"
#include "ganesha-fsal/rights/last_writer.h"
#include "keymgmt/roles.h"
#include "policy/members.h"

#include <sys/stat.h>
#include <uthash.h>

#define CHECK_INTERVAL_NS NS_PER_S

/* Differs whenever the file does. */
struct stamp {
    uint64_t inode;
    uint64_t size;
    struct timespec changed;
};

struct members {
    struct volume_key key;
    UT_hash_handle hh;
    _Atomic int64_t checked_ns;
    _Atomic bool is_removed;

    pthread_mutex_t loading;      /* guards the next eight; held across I/O */
    struct wire_handle directory; /* of the copy with the latest record; empty if none is known */
    struct stamp record_stamp;
    struct stamp admissions_stamp;
    struct record_summary summary;
    struct member_list slots;
    int publish_result; /* of giving those to the policy service */
    bool has_writers_mark;
    bool has_read_only_mark;

    pthread_mutex_t lock; /* guards the rest */
    struct member_list all;
    bool knows_writers;
    bool is_read_only;
    _Atomic uint64_t serial;
};

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER; /* after either of a volume's */
static struct members *table;

static bool stamp_equal(struct stamp a, struct stamp b)
{
    return a.inode == b.inode && a.size == b.size && a.changed.tv_sec == b.changed.tv_sec &&
           a.changed.tv_nsec == b.changed.tv_nsec;
}

static void install(struct members *members, struct member_list all)
{
    static _Atomic uint64_t last_serial;
    WITH_LOCK(&members->lock);

    gsh_free(members->all.items);
    members->all = all;
    members->knows_writers = all.is_solitary || members->has_writers_mark;
    members->is_read_only = members->has_read_only_mark;
    members->serial = ++last_serial;
}

static enum role limit_role(enum role role, bool is_read_only)
{
    return is_read_only ? MIN(role, ROLE_READER) : role;
}

/* The functions from here to update need the volume's `loading` lock. */

static void tell_policy_service(struct members *members)
{
    const struct member_list *slots = &members->slots;
    const size_t capacity = slots->count * sizeof(struct listed_member) + 1;
    AUTO_FREE uint8_t *bytes = gsh_malloc(capacity);
    struct writer out = writer_of(bytes, capacity);

    for (const struct member *each = slots->items; each < slots->items + slots->count; each++)
        members_add_to_list(&out, each->principal,
                            role_name(limit_role(each->role, members->has_read_only_mark)),
                            each->end, each->adopter);
    const int result = members_publish(guard_policy_folder(), members->key.id, writer_span(&out));

    if (result < 0 && result != members->publish_result)
        LogWarn(COMPONENT_FSAL,
                "cannot give the policy service a volume's members: %s; check the disk of %s",
                strerror(-result), guard_policy_folder());
    guard_forget_decisions(); /* an adoption changes who owns blocks */
    members->publish_result = result;
}

static void add_admissions(struct members *members, const char *path)
{
    SCOPED(admissions_clear) struct admissions admissions;
    int result = admissions_read(path, &admissions);

    if (result < 0) {
        LogCrit(COMPONENT_FSAL,
                "cannot read %s: %s; it admits nobody until it is mended or deleted", path,
                strerror(-result));
        admissions_clear(&admissions);
    }
    admissions_narrow(&admissions, members->key.id);
    install(members, member_list_with_admissions(&members->slots, &admissions));
    guard_forget_decisions(); /* groups go by present names */
}

static void follow_admissions(struct members *members, bool slots_changed)
{
    struct stat status = {0};
    char path[PATH_MAX];

    if (text_format(path, sizeof path, "%s/" ADMISSIONS_FILE, guard_policy_folder()) == 0)
        stat(path, &status);
    const struct stamp stamp = {status.st_ino, status.st_size, status.st_ctim};

    if (members->slots.items && (slots_changed || !stamp_equal(stamp, members->admissions_stamp)))
        add_admissions(members, path);
    members->admissions_stamp = stamp;
}

static int stamp_record(struct handle *directory, struct stamp *out)
{
    AUTO(handle_release) struct handle *file = NULL;
    SCOPED(fsal_release_attrs) struct fsal_attrlist attrs;

    fsal_prepare_attrs(&attrs, ATTR_SIZE | ATTR_CTIME);
    TRY(below_lookup(directory, VOLUME_RECORD_NAME, &attrs, &file));
    *out = (struct stamp){file->base.fileid, attrs.filesize, attrs.ctime};
    return 0;
}

static int read_slots(struct members *members, struct handle *directory)
{
    AUTO(handle_release) struct handle *file = NULL;
    AUTO_FREE uint8_t *bytes = gsh_malloc(RECORD_BYTES_MAX + 1);
    SCOPED(record_clear) struct record record = {0};
    size_t size = RECORD_BYTES_MAX + 1;

    TRY(below_read_file(directory, VOLUME_RECORD_NAME, &file, bytes, &size));
    TRY(record_decode(span_of(bytes, size), &record));
    if (memcmp(record.summary.volume_id, members->key.id, VOLUME_ID_BYTES) != 0)
        return -EBADMSG;
    const int marked = below_xattr_get(directory, KEY_READ_ONLY, &(struct xattr_value){0});

    TRY(marked == -ENODATA ? 0 : marked);
    members->has_read_only_mark = marked == 0;
    gsh_free(members->slots.items);
    members->slots = member_list_of_record(&record);
    members->has_writers_mark = last_writer_has_begun(directory);
    members->summary = record.summary;
    return 0;
}

static bool is_unsound(int result)
{
    return result == -EBADMSG || result == -EPROTONOSUPPORT || result == -ENOENT ||
           result == -ESTALE;
}

/* Returns 1 if it has read the record anew. */
static int follow_record(struct members *members, struct handle *directory)
{
    struct stamp stamp;

    TRY(stamp_record(directory, &stamp));
    if (members->slots.items && stamp_equal(stamp, members->record_stamp))
        return 0;
    int result = read_slots(members, directory);

    if (result == 0 || is_unsound(result))
        members->record_stamp = stamp;
    TRY(result);
    TRY(below_wire(directory, &members->directory));
    return 1;
}

/* In an export that has two copies of a volume, the later record counts for both. */
static int find_latest_copy(struct members *members, const struct record_summary *seen,
                            struct handle **out)
{
    if (members->directory.size && !(seen && record_is_later(seen, &members->summary))) {
        int result = below_find(wire_span(&members->directory), out);

        if (result == 0 && !below_is_removed(*out))
            return 0;
        TRY(result == -ESTALE ? 0 : result);
        handle_release(TAKE(*out));
    }
    return epochs_find_latest(members->key.id, out);
}

/* seen is what the record in some copy claims, or NULL. */
static int update(struct members *members, const struct record_summary *seen)
{
    AUTO(handle_release) struct handle *directory = NULL;
    const int64_t started_ns = clock_now_ns();
    AS_SERVER;
    WITH_LOCK(&members->loading);

    if (members->checked_ns > started_ns)
        return 0;
    const int64_t checked_ns = clock_now_ns();
    int result = find_latest_copy(members, seen, &directory);

    if (result == 0)
        result = directory ? follow_record(members, directory) : -ENOENT;
    if (result < 0 && !(members->slots.items && is_unsound(result)))
        return result == -EPROTONOSUPPORT ? -ENOTSUP : is_unsound(result) ? -ENODATA : result;
    if (result > 0 || members->publish_result < 0)
        tell_policy_service(members);
    follow_admissions(members, result > 0);
    members->checked_ns = checked_ns;
    members->is_removed = false;
    return 0;
}

static struct members *find(const uint8_t *volume_id, bool make)
{
    const struct volume_key key = volume_key_of(volume_id);
    WITH_LOCK(&table_lock);
    struct members *members;

    HASH_FIND(hh, table, &key, sizeof key, members);
    if (!members && make) {
        members = gsh_malloc(sizeof *members);
        *members = (struct members){.key = key,
                                    .checked_ns = INT64_MIN,
                                    .loading = PTHREAD_MUTEX_INITIALIZER,
                                    .lock = PTHREAD_MUTEX_INITIALIZER};
        HASH_ADD(hh, table, key, sizeof key, members);
        if (!members->hh.tbl)
            abort(); /* as gsh_malloc does */
    }
    return members;
}

static struct members *next_in_table(const struct members *after)
{
    WITH_LOCK(&table_lock);

    return after ? after->hh.next : table;
}

static bool was_read_in(struct members *members, struct span directory)
{
    WITH_LOCK(&members->loading);

    return inode_key_equal(members->key.export, volume_key_of(members->key.id).export) &&
           span_equal(wire_span(&members->directory), directory);
}

/* For a directory whose record no longer tells which volume it holds. */
static int recall(struct handle *directory, int why, struct members **out)
{
    struct wire_handle wire;

    TRY(below_wire(directory, &wire));
    for (*out = next_in_table(NULL); *out; *out = next_in_table(*out))
        if (was_read_in(*out, wire_span(&wire)))
            return 0;
    return why == -EPROTONOSUPPORT ? -ENOTSUP : -ENODATA;
}

int members_of_directory(struct handle *directory, struct members **out)
{
    struct record_summary claimed;
    int result = handle_is_directory(directory) ? epochs_peek_record(directory, &claimed) : -ENOENT;

    if (result == 0) {
        *out = find(claimed.volume_id, true);
        result = update(*out, &claimed);
    }
    if (result == -ENOTSUP)
        result = -EPROTONOSUPPORT;
    return is_unsound(result) || result == -ENODATA ? recall(directory, result, out) : result;
}

int members_of_id(const uint8_t *volume_id, struct members **out)
{
    *out = find(volume_id, false);
    if (*out)
        return 0;
    AUTO(handle_release) struct handle *directory = NULL;

    TRY(epochs_find_latest(volume_id, &directory));
    if (!directory)
        return -ESTALE;
    *out = find(volume_id, true);
    return 0;
}

const uint8_t *members_volume_id(const struct members *members)
{
    return members->key.id;
}

void members_forget(struct members *members)
{
    pthread_mutex_lock(&members->loading);
    members->is_removed = true;
    members->directory.size = 0;
    gsh_free(TAKE(members->slots.items));
    members->slots.count = 0;
    members->publish_result = 0;
    pthread_mutex_unlock(&members->loading);
    (void)!update(members, NULL); /* which succeeds only if there is a copy */
}

int members_check(struct members *members, const char *principal, struct membership *out)
{
    if (members->is_removed)
        return -ESTALE;
    if (members->checked_ns < clock_now_ns() - CHECK_INTERVAL_NS)
        TRY(update(members, NULL));
    WITH_LOCK(&members->lock);
    const struct member *found = member_list_find(&members->all, principal);
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now); /* time() lags by up to a tick */
    if (!found || found->end <= (uint64_t)now.tv_sec)
        return -EACCES;
    *out = (struct membership){
        .acts_as = found->acts_as,
        .role = limit_role(found->role, members->is_read_only),
        .is_renamed = found->is_renamed,
        .is_read_only = members->is_read_only,
        .end = found->end,
        .is_admin = found->is_admin,
        .has_adopted = found->has_adopted,
        .is_alone = members->all.is_solitary,
        .knows_writers = members->knows_writers,
        .serial = members->serial,
    };
    return 0;
}

bool members_have_changed(const struct members *members, const struct membership *since)
{
    return members->serial != since->serial;
}

bool members_has_adopted(struct members *members, const char *adopter, const char *leaver)
{
    WITH_LOCK(&members->lock);
    const struct member *found = member_list_find(&members->all, leaver);

    return found && strcmp(found->adopter, adopter) == 0;
}

bool members_is_admitted(struct members *members, const char *principal)
{
    WITH_LOCK(&members->lock);
    const struct member *found = member_list_find(&members->all, principal);

    return found && found->is_admitted;
}

/* Guests and invitations go by themselves, with nobody there to be told. */
static bool has_slot(const struct record *record, const char *principal)
{
    for (size_t i = 0; i < record->slot_count; i++)
        if (record->slots[i].kind != SLOT_RECOVERY && !*record->slots[i].host &&
            !slot_is_unused_invitation(&record->slots[i]) &&
            strcmp(record->slots[i].principal, principal) == 0)
            return true;
    return false;
}

bool members_would_linger(struct members *members, const struct record *old,
                          const struct record *new)
{
    WITH_LOCK(&members->lock);

    for (size_t i = 0; i < members->all.count; i++) {
        const struct member *member = &members->all.items[i];

        if (member->is_admitted && has_slot(old, member->principal) &&
            !has_slot(new, member->principal))
            return true;
    }
    return false;
}

MODULE_FINI static void drop_all(void)
{
    struct members *members = table;

    HASH_CLEAR(hh, table);
    for (struct members *next; members; members = next) {
        next = members->hh.next;
        gsh_free(members->slots.items);
        gsh_free(members->all.items);
        gsh_free(members);
    }
}

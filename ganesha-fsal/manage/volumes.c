#include "ganesha-fsal/manage/volumes.h"

#include "ganesha-fsal/epochs.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/lease/holders.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/snapshot/orders.h"
#include "ganesha-fsal/transaction/create.h"
#include "ganesha-fsal/usage/counts.h"
#include "ganesha-fsal/usage/walk.h"

#include <poll.h>

enum {
    RETRY_MS = 20
};

/* Whether a call with this result is to be made again, after the pause that this makes. */
static bool is_delayed(int *result)
{
    if (*result == -EAGAIN && export_current()->is_ending)
        *result = -ECANCELED;
    if (*result != -EAGAIN)
        return false;
    poll(NULL, 0, RETRY_MS);
    return true;
}

static int open_root(struct handle **out)
{
    return below_lookup(temp_dir_current(), "..", NULL, out);
}

/* Returns 1 if it has either of a volume's reserved names. */
static int is_volume(const char *name, struct handle *entry)
{
    AUTO(handle_release) struct handle *found = NULL;

    if (!handle_is_directory(entry) || reserved_is_name(name))
        return 0;
    TRY(below_lookup_if_present(entry, VOLUME_RECORD_NAME, &found));
    if (!found)
        TRY(below_lookup_if_present(entry, DIRECTORY_BODY_NAME, &found));
    return found != NULL;
}

/* Leaves *out NULL for a second copy of a volume. */
static int count(const uint8_t *volume_id, struct handle *directory, enum manage_kind kind,
                 struct account **out)
{
    const int is_copy = counts_find_at(volume_id, directory, out);

    TRY(is_copy);
    if (is_copy)
        *out = NULL;
    if (is_copy || kind == MANAGE_LIST_KNOWN)
        return 0;
    return counts_make(*out, kind == MANAGE_RECOUNT ? COUNT_AGAIN : COUNT_IF_MISSING);
}

struct listing {
    enum manage_kind kind;
    volume_listener *tell;
    void *argument;
    bool lacks_count;
};

static int add_figures(struct listing *listing, struct handle *directory, struct volume_usage *out)
{
    struct record_summary record;
    struct account *account;
    int result;

    if (epochs_peek_record(directory, &record) < 0)
        return 0;
    memcpy(out->id, record.volume_id, VOLUME_ID_BYTES);
    do
        result = count(out->id, directory, listing->kind, &account);
    while (is_delayed(&result));
    if (result < 0 || !account)
        return result;
    (void)!history_find(out->id, &(struct history *){0});
    const struct figures figures = counts_read(account);

    listing->lacks_count |= !figures.is_counted;
    out->quota = figures.quota;
    out->snapshot_bytes = figures.held_bytes;
    out->is_counted = figures.is_counted;
    out->used = figures.is_counted ? figures.used : (struct charge){0};
    out->nameless_bytes = figures.is_counted ? figures.nameless_bytes : 0;
    return 0;
}

static int list_entry(struct handle *root, const char *name, struct handle *entry, void *argument)
{
    struct listing *listing = argument;
    struct volume_usage volume = {0};
    struct facts facts;
    const int is_listed = is_volume(name, entry);

    (void)root;
    if (is_listed <= 0)
        return is_listed;
    TRY(below_facts(entry, &facts));
    const int has_own_quota = counts_read_quota(entry, &volume.quota);

    TRY(has_own_quota);
    (void)snprintf(volume.name, sizeof volume.name, "%s", name);
    volume.owner = facts.owner;
    volume.has_own_quota = has_own_quota;
    TRY(add_figures(listing, entry, &volume));
    return listing->tell ? listing->tell(&volume, listing->argument) : 0;
}

int volumes_list(enum manage_kind kind, volume_listener *tell, void *argument)
{
    AUTO(handle_release) struct handle *root = NULL;
    struct listing listing = {kind, tell, argument, false};
    AS_SERVER;

    TRY(open_root(&root));
    TRY(below_list(root, list_entry, &listing));
    return kind == MANAGE_LIST_KNOWN && listing.lacks_count;
}

/* A volume whose leases are recalled, and that is granted none. */
struct quiet_volume {
    struct handle *root;
    struct handle *directory;
    struct members *members; /* NULL if nobody can enter it, for lack of a sound record */
};

static void quiet_end(struct quiet_volume *volume)
{
    if (volume->members)
        holders_resume(volume->members);
    handle_release(volume->directory);
    handle_release(volume->root);
}

static int quiet_begin(const char *name, struct quiet_volume *out)
{
    struct members *members;

    TRY(open_root(&out->root));
    TRY(below_lookup(out->root, name, NULL, &out->directory));
    int result = is_volume(name, out->directory);

    if (result <= 0)
        return result ?: -ENOENT;
    result = members_of_directory(out->directory, &members);
    if (result < 0)
        return result == -ENODATA || result == -ENOTSUP ? 0 : result;
    do
        result = holders_recall_all(members);
    while (is_delayed(&result));
    TRY(result);
    out->members = members;
    return 0;
}

int volumes_take_up_quota(const char *name)
{
    AS_SERVER;
    SCOPED(quiet_end) struct quiet_volume volume = {0};
    struct account *account;
    int result;

    TRY(quiet_begin(name, &volume));
    if (!volume.members)
        return 0;
    const uint8_t *volume_id = members_volume_id(volume.members);

    TRY(counts_reload_quota(volume_id, volume.directory));
    holders_stop_writers(volume_id); /* those that had no lease to recall */
    do
        result = counts_find(volume_id, &account) ?: counts_make(account, COUNT_FOR_QUOTA);
    while (is_delayed(&result));
    return result;
}

/* -EXDEV for a second copy of a volume. */
static int find_history(const char *name, struct history **out)
{
    AUTO(handle_release) struct handle *root = NULL;
    AUTO(handle_release) struct handle *directory = NULL;
    struct record_summary record;
    struct account *account;

    TRY(open_root(&root));
    TRY(below_lookup(root, name, NULL, &directory));
    TRY(epochs_peek_record(directory, &record) < 0 ? -ENODATA : 0);
    const int is_copy = counts_find_at(record.volume_id, directory, &account);

    return is_copy > 0 ? -EXDEV : is_copy ?: history_find(record.volume_id, out);
}

static int obey(struct history *history, const struct manage_request *request, struct writer *value)
{
    const char *argument = request->argument;
    struct schedule schedule;
    int64_t after;

    switch (request->kind) {
    case MANAGE_HISTORY:
        orders_sum_up(history, value);
        return 0;
    case MANAGE_SNAPSHOTS:
        return snapshot_unspell(&argument, &after) ?: orders_list(history, after, value);
    case MANAGE_DELETE:
        return orders_delete(history, argument);
    case MANAGE_ROLL_BACK:
    case MANAGE_ROLL_BACK_DISCARDING:
        return orders_roll_back(history, argument, request->kind == MANAGE_ROLL_BACK_DISCARDING);
    case MANAGE_SCHEDULE:
        return schedule_parse(argument, &schedule, &(struct fault){0}) < 0
                   ? -EINVAL
                   : orders_schedule(history, &schedule);
    default:
        return orders_reset(history);
    }
}

int volumes_manage_snapshots(const struct manage_request *request, struct writer *value)
{
    AS_SERVER;
    struct history *history;

    TRY(find_history(request->volume, &history));
    return MIN(history_judge(history, obey(history, request, value)), 0);
}

static int move_away(const struct quiet_volume *volume, const char *name)
{
    struct journal *journal = journal_current();
    removed_name removed;

    TRY(removed_name_of(name, removed));
    /* So that no record of the volume is left to replay while its files are being deleted. */
    TRY(journal_checkpoint(journal));
    WITH_GATE(journal_gate(journal));
    TRY(below_rename(volume->directory, volume->root, name, temp_dir_current(), removed));
    return journal_sync_xattrs(journal);
}

/* Returns 1 if the account is that of another copy of the volume. */
static int freeze(const struct quiet_volume *volume, struct account **out)
{
    const int is_copy = counts_find_at(members_volume_id(volume->members), volume->directory, out);
    int result;

    TRY(is_copy);
    do
        result = counts_freeze(*out);
    while (is_delayed(&result));
    return result ?: is_copy;
}

static int forget_entry(struct handle *directory, const char *name, struct handle *entry,
                        void *unused)
{
    (void)directory, (void)name, (void)unused;
    if (entry->base.type == REGULAR_FILE)
        handle_forget(entry);
    return 0;
}

int volumes_detach(const char *name)
{
    AS_SERVER;
    SCOPED(quiet_end) struct quiet_volume volume = {0};
    struct account *account = NULL;

    TRY(quiet_begin(name, &volume));
    const int is_copy = volume.members ? freeze(&volume, &account) : 0;

    TRY(is_copy);
    struct history *history = NULL;

    if (volume.members && !is_copy)
        (void)!history_find(members_volume_id(volume.members), &history);
    const int result = move_away(&volume, name);

    if (result == 0 && history)
        history_forget(history);

    if (volume.members) {
        members_forget(volume.members);
        if (!is_copy)
            counts_forget(account);
        counts_thaw(account);
    }
    TRY(result);
    handle_invalidate(volume.root, FSAL_UP_INVALIDATE_CACHE);
    handle_invalidate(volume.directory, FSAL_UP_INVALIDATE_CACHE);
    /* Or else the files that Ganesha has cached would keep their space until it next stops. */
    (void)!walk_volume(volume.directory, forget_entry, NULL);
    return 0;
}

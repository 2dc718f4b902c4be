#include "ganesha-fsal/usage/counts.h"

#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/epochs.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/members.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/snapshot/history.h"
#include "ganesha-fsal/usage/state.h"
#include "ganesha-fsal/usage/walk.h"

/* Held from reading a quota until it is in force. Comes before the accounts' mutex. */
static pthread_mutex_t binding_lock = PTHREAD_MUTEX_INITIALIZER;

static struct span handle_in(const struct usage_home *home)
{
    return span_of(home->handle, home->handle_size);
}

static int home_of(struct handle *directory, struct usage_home *out)
{
    struct wire_handle wire;

    TRY(below_wire(directory, &wire));
    _Static_assert(sizeof wire.bytes <= sizeof out->handle, "every handle fits in a row");
    *out = (struct usage_home){directory->base.fileid, .handle_size = wire.size};
    memcpy(out->handle, wire.bytes, wire.size);
    return 0;
}

/* -ESTALE unless it is still an entry of the export's root. */
static int open_home(const struct usage_home *home, struct handle **out)
{
    AUTO(handle_release) struct handle *parent = NULL;
    AS_SERVER;

    TRY(below_find(handle_in(home), out));
    const int result = below_is_removed(*out) ? -ENOENT : below_lookup(*out, "..", NULL, &parent);

    TRY(result == -ENOENT ? 0 : result);
    return handle_is_export_root(parent) ? 0 : -ESTALE;
}

static int check_home(const struct usage_home *home)
{
    AUTO(handle_release) struct handle *directory = NULL;

    return open_home(home, &directory);
}

/* *home has no handle unless the account is bound. */
static struct account *look_up(const uint8_t *volume_id, struct usage_home *home)
{
    struct accounts *accounts = journal_accounts(journal_current());
    WITH_LOCK(&accounts->mutex);
    struct account *account = account_of(accounts, volume_id);

    *home = account->is_bound ? account->row.home : (struct usage_home){0};
    return account;
}

int counts_read_quota(struct handle *directory, int64_t *out)
{
    struct xattr_value value;
    const int result = below_xattr_get(directory, KEY_QUOTA, &value);

    *out = export_current()->limits.quota;
    if (result < 0)
        return result == -ENODATA ? 0 : result;
    return quota_decode(span_of(value.bytes, value.size), out) == 0;
}

static void set_home(struct account *account, const struct usage_home *home, int64_t quota)
{
    WITH_LOCK(&account->accounts->mutex);

    if (!span_equal(handle_in(home), handle_in(&account->row.home))) {
        account->is_counted = false;
        account->is_dirty = true;
    }
    account->row.home = *home;
    account->is_bound = home->handle_size != 0;
    account->quota = quota;
    account_drop_promises(account);
}

/* Needs the binding lock. */
static int bind_to(struct account *account, struct handle *directory, const struct usage_home *home)
{
    int64_t quota;

    TRY(check_home(home));
    TRY(counts_read_quota(directory, &quota));
    set_home(account, home, quota);
    return 0;
}

/* Needs the binding lock. A saved count stays with its directory, whichever copy is met first. */
static int bind_to_saved(struct account *account)
{
    AUTO(handle_release) struct handle *directory = NULL;
    const struct usage_home home = account->row.home;
    struct record_summary record;

    if (!home.handle_size || open_home(&home, &directory) < 0 ||
        epochs_peek_record(directory, &record) < 0 ||
        memcmp(record.volume_id, account->row.volume_id, VOLUME_ID_BYTES) != 0)
        return 0;
    return bind_to(account, directory, &home);
}

int counts_find_at(const uint8_t *volume_id, struct handle *directory, struct account **out)
{
    struct usage_home home, bound;

    TRY(home_of(directory, &home));
    WITH_LOCK(&binding_lock);

    *out = look_up(volume_id, &bound);
    if (!bound.handle_size) {
        TRY(bind_to_saved(*out));
        look_up(volume_id, &bound);
    }
    if (span_equal(handle_in(&home), handle_in(&bound)))
        return 0;
    const int other = bound.handle_size ? check_home(&bound) : -ESTALE;

    return other == -ESTALE ? bind_to(*out, directory, &home) : other ?: 1;
}

int counts_find(const uint8_t *volume_id, struct account **out)
{
    AUTO(handle_release) struct handle *directory = NULL;
    struct usage_home bound;

    *out = look_up(volume_id, &bound);
    if (bound.handle_size)
        return 0;
    TRY(epochs_find_latest(volume_id, &directory));
    TRY(directory ? counts_find_at(volume_id, directory, out) : -ESTALE);
    return 0;
}

int counts_home(struct account *account, struct wire_handle *out)
{
    WITH_LOCK(&account->accounts->mutex);

    out->size = account->row.home.handle_size;
    memcpy(out->bytes, account->row.home.handle, out->size);
    return account->is_bound ? 0 : -EAGAIN;
}

int counts_reload_quota(const uint8_t *volume_id, struct handle *directory)
{
    struct usage_home home, bound;

    TRY(home_of(directory, &home));
    WITH_LOCK(&binding_lock);

    return bind_to(look_up(volume_id, &bound), directory, &home);
}

/* Needs the mutex. */
static int freeze(struct account *account)
{
    if (account->is_frozen)
        return -EAGAIN;
    account->is_frozen = true;
    while (account->updates)
        pthread_cond_wait(&account->accounts->idle, &account->accounts->mutex);
    return 0;
}

int counts_freeze(struct account *account)
{
    WITH_LOCK(&account->accounts->mutex);

    return freeze(account);
}

void counts_thaw(struct account *account)
{
    WITH_LOCK(&account->accounts->mutex);

    account->is_frozen = false;
}

/* The next checkpoint tries again, and keeps the log if it fails too. */
static void save(struct account *account)
{
    const int result = account_save(account);

    if (result < 0)
        LogWarn(COMPONENT_FSAL, "cannot save a volume's count: %s; check the log's disk",
                strerror(-result));
}

void counts_doubt(struct account *account)
{
    WITH_LOCK(&account->accounts->mutex);

    account->is_counted = false;
    save(account);
}

void counts_forget(struct account *account)
{
    pthread_mutex_lock(&binding_lock);
    set_home(account, &(struct usage_home){0}, QUOTA_NONE);
    pthread_mutex_unlock(&binding_lock);
    WITH_LOCK(&account->accounts->mutex);

    save(account);
}

static int count_home(const struct usage_home *home, struct charge *out)
{
    AUTO(handle_release) struct handle *directory = NULL;

    TRY(open_home(home, &directory));
    const int damaged = walk_count(directory, out);

    if (damaged > 0)
        LogWarn(COMPONENT_FSAL,
                "the count of the volume at inode %" PRIu64 " lacks %d directories that cannot be "
                "read; check the export's disk, and run `rtnfs server volumes --recount`",
                home->inode, damaged);
    return damaged;
}

int counts_make(struct account *account, enum count_need need)
{
    WITH_LOCK(&account->accounts->mutex);
    struct charge used = {0};

    if ((need != COUNT_AGAIN && account->is_counted) ||
        (need == COUNT_FOR_QUOTA && account->quota == QUOTA_NONE))
        return 0;
    TRY(freeze(account));
    const struct usage_home home = account->row.home;

    pthread_mutex_unlock(&account->accounts->mutex);
    const int damaged = count_home(&home, &used);

    pthread_mutex_lock(&account->accounts->mutex);
    account->is_frozen = false;
    if (!span_equal(handle_in(&home), handle_in(&account->row.home)))
        return -EAGAIN;
    account->is_bound &= damaged != -ESTALE;
    TRY(damaged == -ESTALE ? -EAGAIN : damaged);
    charge_subtract(&used, account->logged);
    account->row.used = used;
    account->is_counted = true;
    account->is_rough = damaged > 0;
    save(account);
    return 0;
}

struct figures counts_read(struct account *account)
{
    WITH_LOCK(&account->accounts->mutex);

    return (struct figures){account->is_counted, account_used(account), account->nameless_bytes,
                            account->quota, account->held_bytes};
}

int counts_describe(struct handle *directory, struct writer *out)
{
    struct account *account;

    TRY(reserved_check_volume(directory));
    TRY(counts_find_at(members_volume_id(directory->volume), directory, &account));
    TRY(counts_make(account, COUNT_FOR_QUOTA));
    TRY(history_find(members_volume_id(directory->volume), &(struct history *){0}));
    const struct figures now = counts_read(account);

    if (now.quota != QUOTA_NONE)
        room_encode(
            out,
            &(struct room){now.quota,
                           MAX(now.quota - now.used.bytes - now.nameless_bytes - now.held_bytes, 0),
                           now.used.files});
    return 0;
}

/* After a failure, it is counted when that is first needed. */
void counts_note_new(struct handle *directory)
{
    struct account *account;

    if (directory->volume &&
        counts_find_at(members_volume_id(directory->volume), directory, &account) == 0)
        (void)!counts_make(account, COUNT_IF_MISSING);
}

/*
 * A row is the total at the last checkpoint, whenever it is written. So it and the log's records
 * add up at every moment, even if the volume was counted in between.
 */
#include "ganesha-fsal/usage/state.h"

#include "ganesha-fsal/compat.h"

#include <fcntl.h>

static struct account *find(const struct accounts *accounts, const uint8_t *volume_id)
{
    struct account *account;

    HASH_FIND(hh, accounts->all, volume_id, VOLUME_ID_BYTES, account);
    return account;
}

struct account *account_of(struct accounts *accounts, const uint8_t *volume_id)
{
    struct account *account = find(accounts, volume_id);

    if (account)
        return account;
    account = gsh_calloc(1, sizeof *account);
    account->accounts = accounts;
    memcpy(account->row.volume_id, volume_id, VOLUME_ID_BYTES);
    HASH_ADD(hh, accounts->all, row.volume_id, VOLUME_ID_BYTES, account);
    if (!account->hh.tbl)
        abort(); /* as gsh_calloc does */
    return account;
}

struct charge account_used(const struct account *account)
{
    struct charge used = account->row.used;

    charge_add(&used, account->logged);
    return used;
}

int64_t account_free_bytes(const struct account *account)
{
    return account->quota - (account->is_counted ? account_used(account).bytes : 0) -
           account->nameless_bytes - account->held_bytes - account->reserved_bytes;
}

void account_add(struct account *account, struct charge change)
{
    charge_add(&account->logged, change);
    const struct charge used = account_used(account);

    account->is_dirty |= change.bytes || change.files;
    /* Somebody has added files behind the server's back. */
    account->is_counted &= used.bytes >= 0 && used.files >= 0;
}

void account_drop_promises(struct account *account)
{
    for (struct promise *next; account->promises; account->promises = next) {
        next = account->promises->next;
        gsh_free(account->promises);
    }
}

static int load(struct accounts *accounts)
{
    uint8_t bytes[USAGE_ROW_BYTES];
    ssize_t got;

    /* On CephFS, another server may have written it since this machine last did. */
    posix_fadvise(accounts->fd, 0, 0, POSIX_FADV_DONTNEED);
    while ((got = read(accounts->fd, bytes, sizeof bytes)) == sizeof bytes) {
        struct usage_row row;

        accounts->place_count++;
        if (usage_row_decode(bytes, &row) < 0) {
            accounts->free_places =
                gsh_realloc(accounts->free_places, (accounts->free_count + 1) * sizeof(size_t));
            accounts->free_places[accounts->free_count++] = accounts->place_count;
            continue;
        }
        struct account *account = account_of(accounts, row.volume_id);

        account->row = row;
        account->place = accounts->place_count;
        account->is_counted = true;
    }
    return got < 0 ? -errno : 0;
}

int accounts_open(int journal_folder, struct accounts **out)
{
    struct accounts *accounts = *out = gsh_malloc(sizeof *accounts);

    *accounts = (struct accounts){fcntl(journal_folder, F_DUPFD_CLOEXEC, 0),
                                  PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .fd = -1};
    if (accounts->folder < 0)
        return -errno;
    accounts->fd = openat(journal_folder, USAGE_NAME, O_RDWR | O_CLOEXEC);
    if (accounts->fd < 0)
        return errno == ENOENT ? 0 : -errno;
    return load(accounts);
}

void accounts_close(struct accounts *accounts)
{
    if (!accounts)
        return;
    struct account *account = accounts->all;

    HASH_CLEAR(hh, accounts->all);
    for (struct account *next; account; account = next) {
        next = account->hh.next;
        account_drop_promises(account);
        gsh_free(account);
    }
    close_scoped(&accounts->fd);
    close_scoped(&accounts->folder);
    gsh_free(accounts->free_places);
    gsh_free(accounts);
}

void accounts_replay(struct accounts *accounts, uint64_t salt, const uint8_t *volume_id,
                     struct charge change)
{
    WITH_LOCK(&accounts->mutex);
    struct account *account = find(accounts, volume_id);

    if (account && account->row.salt != salt)
        account_add(account, change);
}

static int write_row(struct account *account)
{
    struct accounts *accounts = account->accounts;
    uint8_t bytes[USAGE_ROW_BYTES] = {0};

    account->row.salt = accounts->saved_salt;
    if (account->is_counted && !account->is_rough && !account->unlogged)
        usage_row_encode(&account->row, bytes);
    else if (!account->place)
        return 0;
    if (accounts->fd < 0)
        accounts->fd = openat(accounts->folder, USAGE_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (accounts->fd < 0)
        return -errno;
    if (!account->place)
        account->place = accounts->free_count ? accounts->free_places[--accounts->free_count]
                                              : ++accounts->place_count;
    const ssize_t written =
        pwrite(accounts->fd, bytes, sizeof bytes, (off_t)(account->place - 1) * USAGE_ROW_BYTES);

    if (written < 0)
        return -errno;
    return written == sizeof bytes ? 1 : -ENOSPC;
}

static bool is_full(int result)
{
    return result == -ENOSPC || result == -EDQUOT;
}

/* No row is trusted after a restart, unless a later checkpoint finds room for them all. */
static int drop_rows(struct accounts *accounts)
{
    for (struct account *account = accounts->all; account; account = account->hh.next)
        account->is_dirty = true;
    return accounts->fd >= 0 && (ftruncate(accounts->fd, 0) || fdatasync(accounts->fd)) ? -errno
                                                                                        : 0;
}

/* A file that a crash loses costs only a walk, so its name needs no sync. */
static int sync_rows(const struct accounts *accounts)
{
    /* On CephFS, only a close tells of a write that a full cluster has dropped. */
    return fdatasync(accounts->fd) || close(fcntl(accounts->fd, F_DUPFD_CLOEXEC, 0)) ? -errno : 0;
}

int account_save(struct account *account)
{
    int result = write_row(account);

    if (result > 0)
        result = sync_rows(account->accounts);
    account->is_dirty = result < 0 || account->logged.bytes || account->logged.files;
    return is_full(result) ? drop_rows(account->accounts) : result;
}

int accounts_save(struct accounts *accounts, uint64_t salt)
{
    WITH_LOCK(&accounts->mutex);
    bool has_written = false;
    int result = 0;

    accounts->saved_salt = salt;
    for (struct account *account = accounts->all; account; account = account->hh.next) {
        account->row.used = account_used(account);
        account->logged = (struct charge){0};
        if (account->is_dirty && result >= 0)
            result = write_row(account);
        has_written |= result > 0;
        account->is_dirty = false;
    }
    if (result >= 0)
        result = has_written ? sync_rows(accounts) : 0;
    return is_full(result) ? drop_rows(accounts) : result;
}

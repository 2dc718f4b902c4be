#include "ganesha-fsal/usage/quota.h"

#include "common/clock.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/lease/holders.h"
#include "ganesha-fsal/lease/state.h"
#include "ganesha-fsal/lease/writers.h"
#include "ganesha-fsal/usage/counts.h"
#include "ganesha-fsal/usage/opens.h"
#include "ganesha-fsal/usage/state.h"

#include <utlist.h>

/* Longer than a client pauses after NFS4ERR_DELAY, so that whoever ended the bursts has its turn.
 */
#define NO_PROMISES_NS (3 * NS_PER_S)

enum {
    PROMISED_BYTES = 2 * BATCH_CHARGE_MAX /* a batch in flight, and one behind it */
};

static int find_counted(const uint8_t *volume_id, struct account **out)
{
    TRY(counts_find(volume_id, out));
    return counts_make(*out, COUNT_FOR_QUOTA);
}

/* The functions from here to reserve need the mutex. */

static struct promise *find_promise(const struct account *account, uint64_t mount_id)
{
    for (struct promise *promise = account->promises; promise; promise = promise->next)
        if (promise->mount_id == mount_id && promise->uid == op_ctx->creds.caller_uid)
            return promise;
    return NULL;
}

static void drop_promise(struct account *account, struct promise *promise)
{
    LL_DELETE(account->promises, promise);
    gsh_free(promise);
}

/* As with a lease, a holder that renews but never gives way holds others up for two terms. */
static bool has_lapsed(const struct promise *promise)
{
    return (promise->recalled_ns && clock_now_ns() - promise->recalled_ns > 2 * lease_term_ns()) ||
           holders_give_up_on_writer(promise->mount_id);
}

static int64_t room_beside(const struct account *account, const struct promise *own)
{
    int64_t bytes = account_free_bytes(account);

    for (const struct promise *promise = account->promises; promise; promise = promise->next)
        bytes -= promise == own ? 0 : promise->bytes;
    return bytes;
}

static void drop_lapsed(struct account *account, const struct promise *own)
{
    for (struct promise *promise = account->promises, *next; promise; promise = next) {
        next = promise->next;
        if (promise != own && has_lapsed(promise))
            drop_promise(account, promise);
    }
}

static bool fits(struct account *account, const struct promise *own, int64_t bytes)
{
    if (bytes > room_beside(account, own))
        drop_lapsed(account, own);
    return bytes <= room_beside(account, own);
}

static void recall_promises(struct account *account)
{
    const int64_t now_ns = clock_now_ns();

    for (struct promise *promise = account->promises; promise; promise = promise->next)
        promise->recalled_ns = promise->recalled_ns ?: now_ns;
    account->no_promises_until_ns = now_ns + NO_PROMISES_NS;
    holders_stop_writers(account->row.volume_id);
}

static int reserve(struct account *account, int64_t bytes, const struct redo_number *number)
{
    const bool is_spooled = number && number->value && number->slot == SPOOL_SLOT;
    struct promise *own = is_spooled ? find_promise(account, number->mount_id) : NULL;

    if (bytes > (own ? own->bytes : 0) && !fits(account, own, bytes) &&
        !(is_spooled &&
          writers_overdraw(account->row.volume_id, number->mount_id, bytes, PROMISED_BYTES))) {
        if (bytes > account_free_bytes(account))
            return -EDQUOT;
        recall_promises(account);
        return -EAGAIN;
    }
    if (own)
        own->bytes -= MIN(own->bytes, bytes);
    account->reserved_bytes += bytes;
    return 0;
}

static bool is_ready(const struct account *account)
{
    return account->is_bound && (account->is_counted || account->quota == QUOTA_NONE);
}

int quota_begin(struct usage_pass *pass, const uint8_t *volume_id, const struct redo_number *number)
{
    const int64_t bytes = MAX(pass->growth_bytes, 0);
    struct account *account;

    TRY(find_counted(volume_id, &account));
    WITH_LOCK(&account->accounts->mutex);

    if (account->is_frozen || !is_ready(account))
        return -EAGAIN;
    TRY(reserve(account, bytes, number));
    pass->account = account;
    pass->reserved_bytes = bytes;
    account->updates++;
    account->unlogged += pass->is_unlogged;
    return pass->is_unlogged ? account_save(account) : 0;
}

int quota_reserve_more(struct usage_pass *pass, int64_t bytes, const struct redo_number *number)
{
    WITH_LOCK(&pass->account->accounts->mutex);

    TRY(reserve(pass->account, bytes, number));
    pass->reserved_bytes += bytes;
    return 0;
}

void quota_set_held(struct account *account, int64_t bytes, struct usage_pass *pass)
{
    WITH_LOCK(&account->accounts->mutex);

    if (pass) {
        pass->reserved_bytes -= bytes - account->held_bytes;
        account->reserved_bytes -= bytes - account->held_bytes;
    }
    account->held_bytes = bytes;
}

void quota_applied(struct usage_pass *pass)
{
    struct account *account = pass->account;

    if (!account)
        return;
    WITH_LOCK(&account->accounts->mutex);

    if (pass->is_unlogged)
        charge_add(&account->row.used, pass->change);
    else
        account_add(account, pass->change);
    for (const struct nameless_change *each = pass->nameless; each; each = each->next)
        opens_charge(each->key, each->bytes, &account->nameless_bytes);
    account->reserved_bytes -= pass->reserved_bytes;
    pass->is_applied = true;
}

static void leave(const struct usage_pass *pass)
{
    struct account *account = pass->account;
    WITH_LOCK(&account->accounts->mutex);

    if (!pass->is_applied)
        account->reserved_bytes -= pass->reserved_bytes;
    if (pass->is_unlogged) {
        account->unlogged--;
        account->is_counted &= pass->is_applied; /* nothing undoes the half of such an update */
        (void)!account_save(account);            /* or at the next checkpoint */
    }
    if (!--account->updates && account->is_frozen)
        pthread_cond_broadcast(&account->accounts->idle);
}

void quota_end(struct usage_pass *pass)
{
    for (struct nameless_change *each = pass->nameless, *next; each; each = next) {
        next = each->next;
        opens_unpin(each->key);
        gsh_free(each);
    }
    if (pass->account)
        leave(pass);
    *pass = (struct usage_pass){0};
}

int quota_check_absent(const uint8_t *volume_id)
{
    struct account *account;

    TRY(counts_find(volume_id, &account));
    return counts_read(account).quota == QUOTA_NONE ? 0 : -EDQUOT;
}

bool quota_promise(const uint8_t *volume_id, uint64_t mount_id)
{
    struct account *account;

    if (find_counted(volume_id, &account) < 0)
        return false;
    WITH_LOCK(&account->accounts->mutex);
    struct promise *own = find_promise(account, mount_id);

    if (account->is_bound && account->quota == QUOTA_NONE)
        return true;
    if (!own)
        drop_lapsed(account, NULL);
    if (!is_ready(account) || clock_now_ns() < account->no_promises_until_ns ||
        (own && own->recalled_ns) || !fits(account, own, PROMISED_BYTES))
        return false;
    if (!own) {
        own = gsh_malloc(sizeof *own);
        *own = (struct promise){mount_id, .uid = op_ctx->creds.caller_uid};
        LL_PREPEND(account->promises, own);
    }
    own->bytes = PROMISED_BYTES;
    return true;
}

void quota_end_promise(const uint8_t *volume_id, uint64_t mount_id)
{
    struct accounts *accounts = journal_accounts(journal_current());
    WITH_LOCK(&accounts->mutex);
    struct account *account = account_of(accounts, volume_id);
    struct promise *own = find_promise(account, mount_id);

    if (own)
        drop_promise(account, own);
}

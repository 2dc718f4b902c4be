#include "ganesha-fsal/kept.h"

#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/snapshot/note.h"
#include "ganesha-fsal/transaction/create.h"

typedef char kept_name[sizeof "kept-" + 16];

static void spell(const struct handle *file, kept_name out)
{
    (void)snprintf(out, sizeof(kept_name), "kept-%016" PRIx64, file->base.fileid);
}

/* Of all exports. It spares most updates a look into the temp directory. */
static atomic_uint kept_count;

/* Ganesha closes a file with its state locked, so this cannot be the lock that readers hold. */
static void lock_name(struct lock_set *lock, const struct handle *file, enum lock_mode mode)
{
    struct inode_key key = handle_key(file);

    key.fsid_minor = ~key.fsid_minor;
    lock_set_add(lock, key);
    lock_set_take(lock, mode);
}

int kept_count_names(const uint8_t *volume_id, struct handle *file, uint32_t *out)
{
    AUTO(handle_release) struct handle *kept = NULL;
    SCOPED(lock_set_release) struct lock_set lock = {0};
    struct facts facts;
    kept_name name;

    lock_name(&lock, file, LOCK_READING);
    TRY(below_facts(file, &facts));
    spell(file, name);
    if (kept_count)
        TRY(below_lookup_if_present(temp_dir_current(), name, &kept));
    const int is_in_snapshots = facts.links ? note_is_kept(volume_id, file) : 0;

    TRY(is_in_snapshots);
    *out = facts.links - (kept != NULL) - is_in_snapshots;
    return 0;
}

int kept_count_names_here(struct handle *file, uint32_t *out)
{
    struct request *request;

    TRY(request_current(&request));
    return request->volume ? kept_count_names(members_volume_id(request->volume), file, out)
                           : -ESTALE;
}

int kept_check_room(struct handle *file)
{
    struct facts facts;

    TRY(below_facts(file, &facts));
    return facts.links < KEPT_CLIENT_LINKS_MAX ? 0 : -EMLINK;
}

int kept_link(struct handle *file, struct handle *folder, const char *name)
{
    SCOPED(lock_set_release) struct lock_set lock = {0};

    lock_name(&lock, file, LOCK_ALONE);
    const int result = below_link(file, folder, name);

    return result == -EEXIST ? 0 : result;
}

int kept_unlink(struct handle *file, struct handle *folder, const char *name)
{
    SCOPED(lock_set_release) struct lock_set lock = {0};

    lock_name(&lock, file, LOCK_ALONE);
    return below_unlink(folder, name, file);
}

static int add_name(struct handle *file)
{
    kept_name name;
    WITH_GATE(journal_gate(journal_current()));
    SCOPED(lock_set_release) struct lock_set lock = {0};

    spell(file, name);
    lock_name(&lock, file, LOCK_ALONE);
    const int result = below_link(file, temp_dir_current(), name);

    kept_count += result == 0;
    return result == -EEXIST ? 0 : result;
}

static int remove_name(struct handle *file)
{
    kept_name name;
    WITH_GATE(journal_gate(journal_current()));
    SCOPED(lock_set_release) struct lock_set lock = {0};
    AS_SERVER;

    spell(file, name);
    lock_name(&lock, file, LOCK_ALONE);
    TRY(temp_dir_remove(name, file));
    kept_count--;
    return 0;
}

int kept_add(struct handle *file)
{
    struct state_t *open = file->latest_open;
    struct facts facts;

    TRY(request_may_write());
    TRY(role_require(ROLE_MEMBER));
    TRY(journal_check(journal_current()));
    TRY(below_facts(file, &facts));
    if (!open || facts.owner != op_ctx->creds.caller_uid)
        return -EPERM;
    TRY(add_name(file));
    file->kept_for = open;
    if (file->latest_open == open)
        return 0;
    kept_note_close(file, open); /* it may have been closed meanwhile */
    return -EPERM;
}

void kept_note_close(struct handle *file, struct state_t *state)
{
    atomic_compare_exchange_strong(&file->latest_open, &(struct state_t *){state}, NULL);
    if (state && atomic_compare_exchange_strong(&file->kept_for, &state, NULL) &&
        remove_name(file) < 0)
        LogWarn(COMPONENT_FSAL, "cannot remove a file that has no name; the next start will");
}

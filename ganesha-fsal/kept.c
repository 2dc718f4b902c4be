#include "ganesha-fsal/kept.h"

#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/transaction/create.h"

typedef char kept_name[sizeof "kept-" + 16];

static void spell(const struct handle *file, kept_name out)
{
    (void)snprintf(out, sizeof(kept_name), "kept-%016" PRIx64, file->base.fileid);
}

static int add_name(struct handle *file)
{
    kept_name name;
    WITH_GATE(journal_gate(journal_current()));

    spell(file, name);
    const int result = below_link(file, temp_dir_current(), name);

    return result == -EEXIST ? 0 : result;
}

static int remove_name(struct handle *file)
{
    kept_name name;
    WITH_GATE(journal_gate(journal_current()));
    AS_SERVER;

    spell(file, name);
    return temp_dir_remove(name, file);
}

int kept_add(struct handle *file)
{
    struct state_t *open = file->latest_open;
    struct facts facts;

    TRY(request_may_write());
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

#include "ganesha-fsal/snapshot/audience.h"

#include "common/text.h"
#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/rights/reach.h"
#include "ganesha-fsal/rights/role.h"
#include "ganesha-fsal/snapshot/successors.h"
#include "ganesha-fsal/transaction/names.h"

enum {
    REMOVED_DEPTH_MAX = 1 << 16 /* only so that a damaged catalog leads in no circle */
};

static bool is_own(uid_t owner)
{
    struct request *request;
    char maker[256];

    return owner == op_ctx->creds.caller_uid || role_of_caller() == ROLE_MIRROR ||
           (request_current(&request) == 0 && request->membership.has_adopted &&
            request_name_uid(owner, maker) && role_stands_for(maker));
}

/* `wanted` is the bit for others. The FSAL below can judge only the mode that an inode has now. */
static int check_mode(uid_t owner, gid_t group, mode_t mode, mode_t wanted)
{
    bool is_in_group = group == op_ctx->creds.caller_gid;

    for (unsigned i = 0; i < op_ctx->creds.caller_glen; i++)
        is_in_group |= group == op_ctx->creds.caller_garray[i];
    return is_own(owner) || (mode & wanted << 3 * is_in_group) ? 0 : -EACCES;
}

static int check_live_search(struct handle *directory)
{
    struct facts facts;

    TRY(below_facts(directory, &facts));
    return role_access_by_mode(directory, &facts, FSAL_X_OK);
}

/* An object's row. The second place is the one that it was about to move to, if any. */
struct whereabouts {
    int may_search; /* by the last mode of a directory */
    int64_t parents[2];
    char names[2][256];
};

/* Returns 1 if it has one. */
static int find_whereabouts(struct history *history, int64_t id, struct whereabouts *out)
{
    SCOPED(history_use_end) struct history_use use = {0};
    AUTO(database_done) sqlite3_stmt *row = NULL;

    TRY(history_use(history, false, &use));
    TRY(database_query(use.catalog,
                       "SELECT parent, name, next_parent, next_name, owner, grp, mode FROM objects"
                       " WHERE id = ?1",
                       VALUES(value_number(id)), &row));
    const int found = database_next(row);

    if (found <= 0)
        return found;
    for (int i = 0; i < 2; i++) {
        out->parents[i] = sqlite3_column_int64(row, 2 * i);
        TRY(text_format(out->names[i], sizeof out->names[i], "%s",
                        database_text(row, 2 * i + 1) ?: ""));
    }
    out->may_search = check_mode(sqlite3_column_int64(row, 4), sqlite3_column_int64(row, 5),
                                 sqlite3_column_int(row, 6), S_IXOTH);
    return 1;
}

/* For what last lay in the directory with this id. */
static int check_inside(struct history *history, int64_t id)
{
    for (unsigned depth = 0; depth < REMOVED_DEPTH_MAX; depth++) {
        AUTO(handle_release) struct handle *live = NULL;
        struct whereabouts where = {0};

        TRY(past_find_live(history, id, &live));
        if (live)
            return check_live_search(live) ?: reach_check(live);
        TRY(find_whereabouts(history, id, &where) ?: -ESTALE);
        TRY(where.may_search);
        id = where.parents[0];
    }
    return -EIO;
}

/* Only a look-up in the live volume has noted a file's place, and none may have been made. */
static int check_moved(const struct past *file, const struct whereabouts *where)
{
    for (int i = 0; i < 2; i++) {
        AUTO(handle_release) struct handle *parent = NULL;

        TRY(where->parents[i] ? past_find_live(file->history, where->parents[i], &parent) : 0);
        if (parent && names_check_leads_to(parent, where->names[i], file->live) == 0)
            return check_inside(file->history, where->parents[i]);
    }
    return -EACCES;
}

static int check_succession(const struct past *past, struct succession at)
{
    AUTO(handle_release) struct handle *parent = NULL;
    AUTO(handle_release) struct handle *present = NULL;

    TRY(past_find_live(past->history, at.directory, &parent));
    TRY(parent ? below_lookup_if_present(parent, at.name, &present) : 0);
    if (handle_same(present, past->live))
        handle_release(TAKE(present));
    if (present)
        TRY(handle_is_directory(present) ? check_live_search(present) : guard_check_whole(present));
    /* Again, since one may have gone meanwhile. */
    TRY(successors_find(past->history, past->id, past->number, at.row, &at));
    TRY(at.has_lost_one ? check_mode(at.owner, at.group, at.mode, S_IROTH) : 0);
    return present || at.has_lost_one ? check_inside(past->history, at.directory) : 0;
}

int audience_check_successors(struct past *past)
{
    struct succession at = {0};

    if (reach_is_unlimited())
        return 0;
    TRY(past_identify(past));
    while (past->id) {
        const int found = successors_find(past->history, past->id, past->number, at.row + 1, &at);

        if (found <= 0 || is_own(at.owner))
            return MIN(found, 0);
        const int result = check_succession(past, at);

        TRY(result == -ESTALE ? -EACCES : result);
    }
    return 0;
}

int audience_check_reach(struct past *past)
{
    struct whereabouts where = {0};
    uint32_t names = past->live != NULL;

    if (reach_is_unlimited())
        return 0;
    /* A handle may have been kept from before the look-up would have been refused. */
    TRY(audience_check_successors(past));
    if (!past->is_directory)
        TRY(kept_count_names(past->history->key.id, past->live, &names));
    const int result = names ? reach_check(past->live) : -ESTALE;

    if (result != -ESTALE)
        return result;
    TRY(past_identify(past)); /* it may have been given an id meanwhile */
    TRY(find_whereabouts(past->history, past->id, &where) ?: -EACCES);
    if (!past->is_directory) /* again, since it may have been removed meanwhile */
        TRY(kept_count_names(past->history->key.id, past->live, &names));
    return past->is_directory || !names ? check_inside(past->history, where.parents[0])
                                        : check_moved(past, &where);
}

int audience_check_search(struct past *directory)
{
    struct whereabouts where = {0};
    struct past_state state;

    if (reach_is_unlimited())
        return 0;
    TRY(past_state(directory, &state));
    TRY(check_mode(state.owner, state.group, state.mode, S_IXOTH));
    const int result = directory->live ? check_live_search(directory->live) : -ESTALE;

    if (result != -ESTALE)
        return result;
    TRY(find_whereabouts(directory->history, directory->id, &where) ?: -ESTALE);
    return where.may_search;
}

/* The present rules speak of the present contents, and nothing tells what earlier ones said. */
static int check_same_contents(const struct past *file)
{
    SCOPED(history_use_end) struct history_use use = {0};

    TRY(history_use(file->history, false, &use));
    const int is_rewritten =
        database_number(use.catalog, "SELECT 1 FROM places WHERE object = ?1 AND +until >= ?2",
                        VALUES(value_number(file->id), value_number(file->number)), &(int64_t){0});

    return is_rewritten > 0 ? -EACCES : is_rewritten;
}

int audience_check_read(const struct past *file, bool is_changed, const struct past_state *state,
                        uint64_t offset, uint64_t length)
{
    const int then = check_mode(state->owner, state->group, state->mode, S_IROTH);
    struct guard_subject subject;
    struct facts facts;

    guard_subject_of(span_of(state->header, state->header_size), &subject);
    const int by_rules = guard_check_read(file->live, &subject, offset, length);

    if (by_rules > 0 && is_changed && state->had_rules && !is_own(state->owner))
        TRY(check_same_contents(file));
    if (by_rules)
        return by_rules < 0 || !is_changed || state->had_rules ? by_rules : then ?: by_rules;
    /* Nothing tells any more whom they kept out. */
    if (is_changed && state->had_rules && !is_own(state->owner))
        return -EACCES;
    TRY(then);
    TRY(below_facts(file->live, &facts));
    return role_access(file->live, &facts, FSAL_R_OK);
}

bool audience_may_read_all(const struct past *file, bool is_changed, const struct past_state *state)
{
    struct guard_subject subject;

    guard_subject_of(span_of(state->header, state->header_size), &subject);
    return !(is_changed && state->had_rules) && !subject_is_marked(file->live, &subject) &&
           audience_check_read(file, is_changed, state, 0, 0) == 0;
}

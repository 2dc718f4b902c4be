/*
 * A file's ranges cover every block number, and each runs up to the next. A change splits them at
 * its ends, updates those between, and merges neighbours that have become equal.
 */
#include "policy/daemon/change.h"

#include "policy/daemon/acl.h"
#include "policy/daemon/adoption.h"
#include "policy/daemon/files.h"
#include "policy/daemon/groups.h"
#include "policy/daemon/report.h"
#include "policy/daemon/users.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

/*
 * The parameters of every statement here: file, first, end, the caller as an owner, a text, and the
 * owners whom the caller stands for.
 */
#define WITHIN " WHERE file = ?1 AND first >= ?2 AND first < ?3"
#define IS_OWN "(coalesce(owner, '') IN (SELECT value FROM json_each(?6)))"
#define OWNED WITHIN " AND " IS_OWN

struct change {
    struct call *call;
    struct database *database;
    struct file file;
    char *owners; /* a JSON array, with "" for the creator */
    bool is_creator;
    struct extent extent;
    int (*update)(struct change *change);
    struct acl entries;
    bool revoking;
    bool overflowed; /* an ACL had no room */
    char receiver[256];
    int64_t predecessor; /* the row of the file whose rules are inherited */
    int64_t growth;      /* in the number of ranges */
};

/* The creator is stored as NULL. */
static const char *as_owner(const struct change *change, const char *principal)
{
    return strcmp(principal, change->file.identity.principal) == 0 ? NULL : principal;
}

#define PARAMETERS(change, first, end, text)                                                       \
    VALUES(value_number((change)->file.id), value_number(first), value_number(end),                \
           value_text(as_owner(change, (change)->call->caller)), value_text(text),                 \
           value_text((change)->owners))

static int run(const struct change *change, const char *sql, const char *text)
{
    return database_run(change->database, sql,
                        PARAMETERS(change, change->extent.first, change->extent.end, text));
}

static int find(const struct change *change, const char *sql, int64_t end, const char *text,
                int64_t *block)
{
    return database_number(change->database, sql,
                           PARAMETERS(change, change->extent.first, end, text), block);
}

static int refuse_unowned(const struct change *change, int64_t block)
{
    return FAIL(change->call->fault, FAULT_DENIED,
                "block %" PRId64 " is not yours, and only its owner changes its rules; "
                "'rtnfs acl show' names the owner",
                block);
}

static int refuse_unoffered(const struct change *change, int64_t block)
{
    return FAIL(change->call->fault, FAULT_DENIED,
                "block %" PRId64 " has not been given to you; ask its owner to run "
                "'rtnfs acl give'",
                block);
}

/* Of a whole file, what lies past its end changes only where the caller owns it. */
static int require_owner(const struct change *change)
{
    const struct extent *extent = &change->extent;
    int64_t block;
    int found = find(change, "SELECT first FROM ranges" WITHIN " AND NOT " IS_OWN " LIMIT 1",
                     extent->whole ? MAX(extent->length, 1) : extent->end, NULL, &block);

    return found > 0 ? refuse_unowned(change, block) : found;
}

static int update_set(struct change *change)
{
    AUTO_FREE char *text = acl_format(&change->entries);

    TRY(require_owner(change));
    return text ? run(change, "UPDATE ranges SET acl = ?5" OWNED, text) : -ENOMEM;
}

static int update_clear(struct change *change)
{
    TRY(require_owner(change));
    return run(change, "UPDATE ranges SET acl = NULL" OWNED, NULL);
}

static int edit_acl(const struct change *change, const char *old, char **out)
{
    struct acl acl;

    TRY(acl_parse(old, &acl));
    acl_drop_expired(&acl, change->call->now);
    for (size_t i = 0; i < change->entries.count; i++) {
        if (change->revoking)
            acl_revoke(&acl, &change->entries.entries[i]);
        else
            TRY(acl_grant(&acl, &change->entries.entries[i]));
    }
    *out = acl_format(&acl);
    return *out ? 0 : -ENOMEM;
}

/* The SQL function edited(acl). */
static void sql_edited(sqlite3_context *context, int count, sqlite3_value **arguments)
{
    struct change *change = sqlite3_user_data(context);
    char *text = NULL;
    int result = edit_acl(change, (const char *)sqlite3_value_text(arguments[count - 1]), &text);

    change->overflowed |= result == -E2BIG;
    if (result < 0 && result != -E2BIG)
        sqlite3_result_error(context, strerror(-result), -1);
    else
        sqlite3_result_text(context, text, -1, free);
}

static int refuse_overflow(const struct call *call)
{
    return FAIL(call->fault, FAULT_OTHER, "an ACL holds at most %d entries; use a group",
                ACL_ENTRIES_MAX);
}

static int edit_all(struct change *change, const char *sql)
{
    TRY(require_owner(change));
    if (sqlite3_create_function(database_handle(change->database), "edited", 1,
                                SQLITE_UTF8 | SQLITE_DIRECTONLY, change, sql_edited, NULL, NULL))
        return -EIO;
    TRY(run(change, sql, NULL));
    return change->overflowed ? refuse_overflow(change->call) : 0;
}

static int update_grant(struct change *change)
{
    return edit_all(change, "UPDATE ranges SET acl = edited(acl)" OWNED);
}

/* A right may also rest on the mode bits or on a group, which the caller had better know. */
static int update_revoke(struct change *change)
{
    const struct extent *extent = &change->extent;
    int64_t block;

    TRY(edit_all(change, "UPDATE ranges SET acl = edited(acl)" OWNED " AND acl IS NOT NULL"));
    int found = find(change, "SELECT first FROM ranges" WITHIN " AND acl IS NULL LIMIT 1",
                     extent->whole ? extent->length : extent->end, NULL, &block);
    if (found > 0)
        json_object_set_new(change->call->reply, "by_mode", json_integer(block));
    TRY(found);
    for (size_t i = 0; i < change->entries.count; i++)
        TRY(report_remaining(change->call, &change->file, extent, &change->entries.entries[i]));
    return 0;
}

/* Giving to oneself withdraws an offer. */
static int update_give(struct change *change)
{
    const bool withdrawn = strcmp(change->receiver, change->call->caller) == 0;

    TRY(require_owner(change));
    return run(change, "UPDATE ranges SET offer = ?5" OWNED, withdrawn ? NULL : change->receiver);
}

/* With no range, it takes whatever is on offer to the caller. */
static int update_accept(struct change *change)
{
    const char *caller = change->call->caller;
    int64_t block = 0;
    int result =
        change->extent.whole
            ? 0
            : find(change, "SELECT first FROM ranges" WITHIN " AND offer IS NOT ?5 LIMIT 1",
                   change->extent.end, caller, &block);

    if (result > 0)
        return refuse_unoffered(change, block);
    TRY(result);
    result =
        run(change, "UPDATE ranges SET owner = ?4, offer = NULL" WITHIN " AND offer = ?5", caller);
    return result == 0 ? refuse_unoffered(change, block) : result;
}

/* All the blocks of the heir are its creator's, whoever owned the predecessor's. */
static int update_inherit(struct change *change)
{
    int rows = database_run(change->database,
                            "REPLACE INTO ranges SELECT ?1, first, NULL, nullif(offer, ?3), acl"
                            " FROM ranges WHERE file = ?2",
                            VALUES(value_number(change->file.id), value_number(change->predecessor),
                                   value_text(change->call->caller)));

    TRY(rows);
    change->growth += rows - 1; /* split made the first */
    return 0;
}

static int split_at(struct change *change, int64_t block)
{
    int added = block == (int64_t)BLOCKS_MAX
                    ? 0
                    : database_run(change->database,
                                   "INSERT OR IGNORE INTO ranges SELECT file, ?2, owner, offer, acl"
                                   " FROM ranges WHERE file = ?1 AND first <= ?2"
                                   " ORDER BY first DESC LIMIT 1",
                                   VALUES(value_number(change->file.id), value_number(block)));

    change->growth += added;
    return added;
}

static int split(struct change *change)
{
    int added = run(change, "INSERT OR IGNORE INTO ranges (file, first) VALUES (?1, 0)", NULL);

    TRY(added);
    change->growth += added;
    TRY(split_at(change, change->extent.first));
    return split_at(change, change->extent.end);
}

static int merge(struct change *change)
{
    int removed = run(change,
                      "DELETE FROM ranges WHERE file = ?1 AND first IN (SELECT first"
                      " FROM ranges AS r WHERE file = ?1 AND first BETWEEN max(?2, 1) AND ?3"
                      " AND (owner, offer, acl) IS (SELECT owner, offer, acl FROM ranges"
                      "  WHERE file = ?1 AND first < r.first ORDER BY first DESC LIMIT 1))",
                      NULL);

    TRY(removed);
    change->growth -= removed;
    /* One range that says nothing is the same as no rules. */
    removed = run(change,
                  "DELETE FROM ranges WHERE file = ?1 AND first = 0"
                  " AND coalesce(owner, offer, acl) IS NULL"
                  " AND NOT EXISTS (SELECT 1 FROM ranges WHERE file = ?1 AND first > 0)",
                  NULL);
    change->growth -= removed;
    return removed;
}

/* It also cancels a pending removal: the change may be for a new object of the same identity. */
static int account(const struct change *change)
{
    const struct value *values =
        VALUES(value_number(change->file.id), value_number(change->growth));
    int64_t in_file = 0;
    int64_t in_all = 0;

    TRY(database_run(change->database,
                     "UPDATE files SET ranges = ranges + ?2, doom = NULL WHERE id = ?1", values));
    if (change->growth <= 0)
        return 0;
    TRY(database_number(change->database, "SELECT ranges FROM files WHERE id = ?1", values,
                        &in_file));
    TRY(database_number(change->database,
                        "SELECT usage.ranges FROM files JOIN usage USING (creator) WHERE id = ?1",
                        values, &in_all));
    if (in_file > FILE_RANGES_MAX || in_all > USER_RANGES_MAX)
        return FAIL(change->call->fault, FAULT_OTHER,
                    "too many rules: a file holds %d ranges, and one creator's files %d; clear "
                    "or join some",
                    FILE_RANGES_MAX, USER_RANGES_MAX);
    return 0;
}

static int transact(void *argument)
{
    struct change *change = argument;

    TRY(split(change));
    TRY(change->update(change));
    TRY(merge(change));
    TRY(account(change));
    return call_record(change->call);
}

static int list_owners(struct change *change)
{
    const char *caller = change->call->caller;
    AUTO(json_decref) json_t *adoptions = NULL;
    AUTO(json_decref) json_t *owners = json_pack("[s]", caller);
    const char *leaver;
    json_t *adopter;

    TRY(adoption_list(&change->file, &adoptions));
    json_object_foreach (adoptions, leaver, adopter) {
        if (strcmp(json_string_value(adopter), caller) == 0)
            json_array_append_new(owners, json_string(leaver));
    }
    change->is_creator =
        !as_owner(change, caller) ||
        strcmp(adoption_owner(adoptions, change->file.identity.principal), caller) == 0;
    if (change->is_creator)
        json_array_append_new(owners, json_string(""));
    change->owners = json_dumps(owners, JSON_COMPACT);
    return change->owners ? 0 : -ENOMEM;
}

static int apply(struct call *call, struct change *change)
{
    change->call = call;
    change->database = call->service->database;
    TRY(file_of_call(call, &change->file, &change->extent));
    TRY(list_owners(change));
    AUTO_FREE __attribute__((unused)) char *owners = change->owners;

    /* A stranger must not get as far as marking a file. */
    if (!change->file.id && change->update == update_accept)
        return refuse_unoffered(change, change->extent.first);
    if (!change->file.id && !change->is_creator)
        return refuse_unowned(change, change->extent.first);

    int result = file_enrol(change->database, &change->file);
    if (result >= 0)
        result = database_transact(change->database, transact, change);
    if (result >= 0)
        notices_send(&call->service->notices, &change->file.key);
    /* A mark that stays is harmless, and goes at the next start. */
    (void)!file_retire(change->database, &change->file);
    return result;
}

static int read_until(const struct call *call, int64_t *out)
{
    const json_t *until = json_object_get(call->request, "until");

    *out = until ? json_integer_value(until) : FOR_EVER;
    if (until && (!json_is_integer(until) || *out > POLICY_TIME_MAX))
        return call_malformed(call);
    if (*out <= call->now)
        return FAIL(call->fault, FAULT_USAGE,
                    "the --until time is past by the server's clock; give a later one");
    return 0;
}

static int read_entries(const struct call *call, struct acl *out)
{
    const json_t *list = json_object_get(call->request, "entries");
    struct acl_entry entry;

    if (!json_is_array(list))
        return call_malformed(call);
    if (json_array_size(list) > ACL_ENTRIES_MAX)
        return refuse_overflow(call);
    TRY(read_until(call, &entry.until));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *who;
        const char *right;

        if (json_unpack(json_array_get(list, i), "[ss!]", &who, &right) ||
            acl_parse_right(right, &entry.right) < 0)
            return call_malformed(call);
        TRY(group_resolve(call, who, entry.who));
        TRY(acl_grant(out, &entry));
    }
    return 0;
}

static int apply_entries(struct call *call, int (*update)(struct change *))
{
    struct change change = {.update = update, .revoking = update == update_revoke};

    call->revoking = change.revoking;
    TRY(read_entries(call, &change.entries));
    return apply(call, &change);
}

int change_set(struct call *call)
{
    return apply_entries(call, update_set);
}

int change_grant(struct call *call)
{
    return apply_entries(call, update_grant);
}

int change_revoke(struct call *call)
{
    return apply_entries(call, update_revoke);
}

int change_clear(struct call *call)
{
    return apply(call, &(struct change){.update = update_clear});
}

int change_give(struct call *call)
{
    struct change change = {.update = update_give};

    TRY(users_resolve(call, json_string_value(json_object_get(call->request, "who")),
                      change.receiver));
    return apply(call, &change);
}

int change_accept(struct call *call)
{
    return apply(call, &(struct change){.update = update_accept});
}

/* Each stretch in which neither file's rules change starts where a range of one of them does. */
static int require_cover(struct call *call, const struct file *heir, const struct file *predecessor)
{
    int64_t block;
    int found =
        database_number(call->service->database,
                        "SELECT first FROM ranges AS r WHERE file IN (?1, ?2)"
                        " AND (SELECT acl FROM ranges WHERE file = ?1 AND first <= r.first"
                        "  ORDER BY first DESC LIMIT 1) IS NULL"
                        " AND (SELECT acl FROM ranges WHERE file = ?2 AND first <= r.first"
                        "  ORDER BY first DESC LIMIT 1) IS NOT NULL LIMIT 1",
                        VALUES(value_number(heir->id), value_number(predecessor->id)), &block);

    return found > 0
               ? FAIL(call->fault, FAULT_DENIED, "block %" PRId64 " would lose its ACL", block)
               : found;
}

static int has_ranges(struct database *database, const struct file *file)
{
    int64_t one;

    return database_number(database, "SELECT 1 FROM ranges WHERE file = ?1 LIMIT 1",
                           VALUES(value_number(file->id)), &one);
}

int change_inherit(struct call *call, const struct file *predecessor)
{
    struct database *database = call->service->database;
    struct change change = {.update = update_inherit, .predecessor = predecessor->id};
    int found = has_ranges(database, predecessor);

    if (found <= 0)
        return found;
    TRY(file_of_call(call, &change.file, &change.extent));
    found = has_ranges(database, &change.file);
    TRY(found);
    if (found)
        return require_cover(call, &change.file, predecessor);
    return as_owner(&change, call->caller) ? refuse_unowned(&(struct change){.call = call}, 0)
                                           : apply(call, &change);
}

#include "policy/daemon/report.h"

#include "policy/daemon/adoption.h"
#include "policy/daemon/groups.h"
#include "policy/daemon/users.h"
#include "policy/members.h"

#include <string.h>
#include <sys/param.h>

/* Borrowed for one visit. */
struct range {
    int64_t first;
    int64_t end;
    const char *owner;
    bool is_creators;
    const char *offer; /* NULL if there is none */
    const char *acl;   /* NULL if there is none */
    bool is_rule;      /* it differs from the blocks of a file without rules */
};

/* Returns 1 to stop. */
typedef int range_visitor(const struct range *range, void *argument);

/* Visits whole ranges, from the one that holds a block. */
static int walk(struct database *database, const struct file *file, int64_t from,
                range_visitor *visit, void *argument)
{
    AUTO(database_done) sqlite3_stmt *row = NULL;
    AUTO(json_decref) json_t *adoptions = NULL;

    TRY(adoption_list(file, &adoptions));
    const char *creator = adoption_owner(adoptions, file->identity.principal);

    TRY(database_query(
        database,
        "SELECT first, (SELECT min(first) FROM ranges WHERE file = ?1 AND first > r.first),"
        " owner, offer, acl FROM ranges AS r WHERE file = ?1"
        " AND first >= (SELECT max(first) FROM ranges WHERE file = ?1 AND first <= ?2)"
        " ORDER BY first",
        VALUES(value_number(file->id), value_number(from)), &row));
    int more = database_next(row);
    if (more == 0)
        return visit(&(struct range){.end = BLOCKS_MAX, .owner = creator, .is_creators = true},
                     argument);
    for (; more > 0; more = database_next(row)) {
        struct range range = {
            .first = sqlite3_column_int64(row, 0),
            .end = sqlite3_column_int64(row, 1) ?: (int64_t)BLOCKS_MAX,
            .owner = database_text(row, 2),
            .offer = database_text(row, 3),
            .acl = database_text(row, 4),
        };

        range.is_rule = range.owner || range.offer || range.acl;
        range.owner = range.owner ? adoption_owner(adoptions, range.owner) : creator;
        range.is_creators = strcmp(range.owner, creator) == 0;
        int result = visit(&range, argument);
        if (result)
            return result;
    }
    return more;
}

/* One principal's rights, range by range. */
struct judge {
    struct database *database;
    const char *principal;
    const struct admissions *admissions; /* the volume's */
    int64_t now;
    struct acl acl;
    struct listed_member member; /* only for people's eyes; with no role if they are none */
    bool may_edit;

    unsigned rights;
    const struct acl_entry *entry; /* that gave them, if one did */
};

static int decide(struct judge *judge, const struct range *range)
{
    judge->entry = NULL;
    if (strcmp(range->owner, judge->principal) == 0) {
        judge->rights = RIGHT_OWN | RIGHT_WRITE | RIGHT_READ;
    } else if (!range->acl) {
        judge->rights = RIGHT_BY_MODE;
    } else {
        TRY(acl_parse(range->acl, &judge->acl));
        TRY(acl_best_entry(&judge->acl, judge->database,
                           (struct person){judge->principal,
                                           users_present_name(judge->admissions, judge->principal)},
                           judge->now, &judge->entry));
        judge->rights = judge->entry ? judge->entry->right | RIGHT_READ : 0;
    }
    return 0;
}

struct encoding {
    struct judge judge;
    struct rights_summary summary;
    struct writer *out;
};

static int encode_range(const struct range *range, void *argument)
{
    struct encoding *encoding = argument;
    struct rights_summary *summary = &encoding->summary;
    struct judge *judge = &encoding->judge;
    const unsigned before = judge->rights;

    TRY(decide(judge, range));
    if (range->first == 0 || judge->rights != before)
        rights_encode_run(encoding->out, range->first, judge->rights);
    if (range->is_rule)
        summary->rules_end = range->end;
    if (judge->entry)
        summary->expiry = MIN(summary->expiry, judge->entry->until);
    summary->rival |= !(judge->rights & RIGHT_OWN) && !range->is_creators;
    return 0;
}

int report_rights(struct database *database, const struct file *file, const char *principal,
                  struct writer *out)
{
    SCOPED(admissions_clear) struct admissions admissions = {0};

    TRY(members_read_admissions(file->identity.volume_id, &admissions));
    struct encoding encoding = {
        .judge = {database, principal, &admissions, .now = service_now()},
        .summary.expiry = FOR_EVER,
        .out = out,
    };

    TRY(walk(database, file, 0, encode_range, &encoding));
    rights_encode_summary(out, &encoding.summary);
    return writer_end(out);
}

struct listing {
    struct call *call;
    struct extent extent;
    struct judge *judge; /* NULL to list the rules alone */
    size_t page_bytes;
};

/* A range that runs to the last block there could be has null as its last. */
static json_t *describe_blocks(int64_t first, int64_t end)
{
    return json_pack("{sIso}", "first", (json_int_t)first, "last",
                     end == (int64_t)BLOCKS_MAX ? json_null() : json_integer(end - 1));
}

static json_t *describe_acl(const char *text, int64_t now)
{
    AUTO(json_decref) json_t *list = json_array();
    struct acl acl;

    if (!text)
        return json_null();
    if (acl_parse(text, &acl) < 0)
        return NULL;
    for (size_t i = 0; i < acl.count; i++)
        if (json_array_append_new(list, acl_describe(&acl.entries[i], now)))
            return NULL;
    return TAKE(list);
}

static json_t *describe_rule(const struct range *range, int64_t now)
{
    AUTO(json_decref) json_t *rule = describe_blocks(range->first, range->end);

    if (json_object_update_new(rule, json_pack("{ssss?so}", "owner", range->owner, "offered_to",
                                               range->offer, "acl", describe_acl(range->acl, now))))
        return NULL;
    return TAKE(rule);
}

static const char *reason_of(const struct judge *judge)
{
    if (judge->rights & RIGHT_OWN)
        return "owner";
    if (judge->rights & RIGHT_BY_MODE)
        return "mode";
    return judge->entry ? "entry" : "no entry";
}

/* An editor's right to write needs no mode, but ends with the file's first rule. */
static int find_role(const struct file *file, struct judge *judge)
{
    int64_t one;
    const int has_rules = database_number(
        judge->database,
        "SELECT 1 FROM ranges WHERE file = ?1 AND coalesce(owner, offer, acl) IS NOT NULL LIMIT 1",
        VALUES(value_number(file->id)), &one);

    if (*judge->principal == '@' ||
        members_look_up(file->identity.volume_id,
                        users_present_name(judge->admissions, judge->principal),
                        &judge->member) < 0)
        *judge->member.role = '\0';
    judge->may_edit = !has_rules && strcmp(judge->member.role, "editor") == 0;
    return has_rules;
}

static json_t *describe_decision(const struct listing *listing, const struct range *range)
{
    const struct extent *extent = &listing->extent;
    struct judge *judge = listing->judge;
    AUTO(json_decref)
    json_t *item = describe_blocks(MAX(range->first, extent->first), MIN(range->end, extent->end));

    if (decide(judge, range) < 0 ||
        json_object_update_new(
            item,
            json_pack("{ss?sbsssssoso}", "role", *judge->member.role ? judge->member.role : NULL,
                      "may_edit", judge->may_edit, "right", acl_right_name(judge->rights), "reason",
                      reason_of(judge), "entry",
                      judge->entry ? acl_describe(judge->entry, judge->now) : json_null(), "rule",
                      range->is_rule ? describe_rule(range, judge->now) : json_null())))
        return NULL;
    return TAKE(item);
}

static int list_range(const struct range *range, void *argument)
{
    struct listing *listing = argument;
    struct call *call = listing->call;

    if (range->first >= listing->extent.end)
        return 1;
    if (listing->page_bytes >= PAGE_BYTES)
        return json_object_set_new(call->reply, "next", json_integer(range->first)) ? -ENOMEM : 1;
    if (listing->judge)
        TRY(call_add_item(call, describe_decision(listing, range), &listing->page_bytes));
    else if (range->is_rule)
        TRY(call_add_item(call, describe_rule(range, call->now), &listing->page_bytes));
    return 0;
}

static int list(struct call *call, struct judge *judge)
{
    const int64_t from = json_integer_value(json_object_get(call->request, "from"));
    struct listing listing = {call, .judge = judge};
    struct file file;

    TRY(file_of_call(call, &file, &listing.extent));
    if (judge)
        TRY(find_role(&file, judge));
    return walk(call->service->database, &file, MAX(from, listing.extent.first), list_range,
                &listing);
}

int report_show(struct call *call)
{
    return list(call, NULL);
}

int report_explain(struct call *call)
{
    char who[256];
    struct judge judge = {call->service->database, who, &call->admissions, .now = call->now};

    TRY(group_resolve(call, json_string_value(json_object_get(call->request, "who")), who));
    json_object_set_new(call->reply, "who", json_string(who));
    return list(call, &judge);
}

struct remainder {
    struct listing listing;
    enum right right;
    bool has_mode_item;
};

static int add_remaining(const struct remainder *remainder, const struct range *range,
                         bool by_offer)
{
    const struct listing *listing = &remainder->listing;
    json_t *item = describe_decision(listing, range);

    if (json_array_append_new(json_object_get(listing->call->reply, "items"), item) ||
        json_object_update_new(item, json_pack("{ssss}", "who", listing->judge->principal,
                                               "revoked", acl_right_name(remainder->right))))
        return -ENOMEM;
    json_object_del(item, "rule"); /* one for each name would not fit in the reply */
    return by_offer && json_object_set_new(item, "reason", json_string("offer")) ? -ENOMEM : 0;
}

static int find_remaining(const struct range *range, void *argument)
{
    struct remainder *remainder = argument;
    const struct extent *extent = &remainder->listing.extent;
    struct judge *judge = remainder->listing.judge;

    if (range->first >= extent->end)
        return 1;
    TRY(decide(judge, range));
    const bool holds = judge->rights & remainder->right;

    if (holds || (range->offer && strcmp(range->offer, judge->principal) == 0))
        return add_remaining(remainder, range, !holds) ?: 1;
    if (!(judge->rights & RIGHT_BY_MODE) || remainder->has_mode_item ||
        (extent->whole && range->first >= MAX(extent->length, 1)))
        return 0;
    remainder->has_mode_item = true;
    return add_remaining(remainder, range, false);
}

int report_remaining(struct call *call, const struct file *file, const struct extent *extent,
                     const struct acl_entry *revoked)
{
    struct judge judge = {call->service->database, revoked->who, &call->admissions,
                          .now = call->now};
    struct remainder remainder = {{call, *extent, &judge, 0}, .right = revoked->right};

    if (*revoked->who != '@' &&
        !users_still_has(users_present_name(&call->admissions, revoked->who)))
        return 0;
    TRY(find_role(file, &judge));
    return walk(call->service->database, file, extent->first, find_remaining, &remainder);
}

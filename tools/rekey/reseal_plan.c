/*
 * Working out a file's next list of sealed ranges. Who reads a range comes only from the caller's
 * words and from statements whose wraps open, and their slots only from the signed record.
 */
#include "tools/rekey/reseal.h"

#include "common/files.h"
#include "format/digest.h"
#include "object/extensions.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

enum {
    NAMES_BYTES_MAX = 256 * SEALED_READERS_MAX,
    REPLACES_BYTES_MAX = DIGEST_BYTES * SEALED_REPLACES_MAX,
    ALL_NUMBERS = (2 << ENTRY_RANGE_MAX) - 2, /* a bit for each */
};

/* A key in the making. Its spans point into it. */
struct draft {
    struct sealed_key key;
    unsigned numbers_taken; /* by the keys that it replaces */
    uint8_t replaces[REPLACES_BYTES_MAX];
    uint8_t readers[NAMES_BYTES_MAX];
};

struct server_plan {
    const struct reseal *change;
    const struct view *view;
    const struct keyring *keyring;
    const char *caller;
    struct span list;
    struct peer own;
    struct peer *slots;
    size_t slot_count;
    struct draft *next;
    struct draft *waiting; /* for a neighbour that may share its key; empty if its end is zero */
    struct writer *out;
};

static void plan_clear(struct server_plan *plan)
{
    free(plan->slots);
    free(plan->next);
    free(plan->waiting);
}

bool reseal_concerns(const struct reseal *change, const struct view *view,
                     const struct sealed_key *key)
{
    if (key->state == SEALED_FORMER || key->end <= change->first || key->first >= change->end)
        return false;
    return !change->whole || key->first < view->version->blocks ||
           strcmp(key->owner, view->object->volume->principal) == 0;
}

static bool is_named(const struct reseal *change, const char *principal)
{
    for (size_t i = 0; i < change->name_count; i++)
        if (strcmp(change->names[i], principal) == 0)
            return true;
    return false;
}

static int add_reader(const struct server_plan *plan, const char *principal)
{
    struct sealed_key *key = &plan->next->key;
    struct writer out = writer_of(plan->next->readers, NAMES_BYTES_MAX);

    if (sealed_has_reader(key, principal))
        return 0;
    if (key->reader_count == SEALED_READERS_MAX)
        return FAIL(plan->change->fault, FAULT_OTHER,
                    "a sealed range has at most %d readers; revoke some", SEALED_READERS_MAX);
    out.size = key->readers.size;
    writer_name(&out, principal);
    key->readers = writer_span(&out);
    key->reader_count++;
    return 0;
}

/* Fills plan->next with the people who follow those of old, which is NULL for unsealed blocks. */
static int choose_people(const struct server_plan *plan, const struct sealed_key *old)
{
    const struct reseal *change = plan->change;
    const bool replaces = change->verb == RESEAL_SEAL || change->verb == RESEAL_SET;
    const char *heir = change->verb == RESEAL_GIVE ? change->names[0] : old ? old->heir : "";
    struct sealed_key *key = &plan->next->key;
    char name[256];

    *key = (struct sealed_key){.author = plan->own.public_key};
    (void)snprintf(key->owner, sizeof key->owner, "%s", plan->caller);
    (void)snprintf(key->heir, sizeof key->heir, "%s", strcmp(heir, plan->caller) ? heir : "");
    if (old && !replaces)
        for (struct reader in = reader_of(old->readers); reader_name(&in, name) == 0;)
            if (change->verb != RESEAL_REVOKE || !is_named(change, name))
                TRY(add_reader(plan, name));
    for (size_t i = 0; (replaces || change->verb == RESEAL_GRANT) && i < change->name_count; i++)
        TRY(add_reader(plan, change->names[i]));
    return 0;
}

static int wrap_and_put(const struct server_plan *plan, const struct draft *draft,
                        const struct secret *secret)
{
    int result =
        sealed_put_wrapped(plan->keyring, plan->view->object->id, draft->key, secret, plan->out);

    if (result == -E2BIG)
        return FAIL(plan->change->fault, FAULT_OTHER, "these people have over %d slots; name fewer",
                    SEALED_WRAPS_MAX);
    return result;
}

static int flush_waiting(const struct server_plan *plan)
{
    struct sealed_key *key = &plan->waiting->key;

    if (!key->end)
        return 0;
    AUTO_SECRET struct secret *secret = secret_random(DIGEST_BYTES);

    if (!secret)
        return -ENOMEM;
    TRY(random_fill(&key->id, sizeof key->id));
    key->made_first = key->first;
    key->made_end = key->end;
    key->state = SEALED_CONVERTING;
    if (plan->change->verb != RESEAL_CLEAR)
        key->number = __builtin_ctz(ALL_NUMBERS & ~plan->waiting->numbers_taken);
    TRY(wrap_and_put(plan, plan->waiting, secret));
    key->end = 0;
    return 0;
}

static bool same_people(const struct sealed_key *a, const struct sealed_key *b)
{
    return strcmp(a->owner, b->owner) == 0 && strcmp(a->heir, b->heir) == 0 &&
           span_equal(a->readers, b->readers);
}

/* Gives these blocks a new key for the people in plan->next. */
static int add_fresh(struct server_plan *plan, uint64_t first, uint64_t end,
                     const struct sealed_key *old)
{
    const unsigned taken = old && old->number ? 1U << old->number : 0;
    struct draft *waiting = plan->waiting;

    if (!waiting->key.end || waiting->key.end != first ||
        !same_people(&waiting->key, &plan->next->key) ||
        (waiting->numbers_taken | taken) == ALL_NUMBERS ||
        waiting->key.replaces.size == REPLACES_BYTES_MAX) {
        TRY(flush_waiting(plan));
        plan->waiting = plan->next;
        plan->next = waiting;
        waiting = plan->waiting;
        waiting->key.first = first;
        waiting->numbers_taken = 0;
    }
    waiting->key.end = end;
    waiting->numbers_taken |= taken;
    if (old) {
        const size_t size = waiting->key.replaces.size;

        TRY(digest_of(old->statement, waiting->replaces + size));
        waiting->key.replaces = span_of(waiting->replaces, size + DIGEST_BYTES);
    }
    return 0;
}

static int add_gap(struct server_plan *plan, uint64_t first, uint64_t end)
{
    if (plan->change->verb != RESEAL_SEAL || first >= end)
        return 0;
    TRY(choose_people(plan, NULL));
    return add_fresh(plan, first, end, NULL);
}

static void put_part(const struct server_plan *plan, struct sealed_key key, uint64_t first,
                     uint64_t end, uint8_t state)
{
    key.first = first;
    key.end = end;
    key.state = state;
    if (first < end)
        extensions_put_sealed(plan->out, &key);
}

/* Whether every slot that has had the key is one of those that are to have it. */
static bool shuts_nobody_out(const struct server_plan *plan, const struct sealed_key *old)
{
    for (size_t at = 0; at < old->wraps.size; at += SEALED_WRAP_BYTES) {
        struct peer slot;

        if (keyring_find_peer(plan->keyring, old->wraps.data + at, &slot) < 0 || slot.former)
            return false;
    }
    char name[256];

    for (struct reader in = reader_of(old->readers); reader_name(&in, name) == 0;)
        if (!sealed_has_party(&plan->next->key, name))
            return false;
    return sealed_has_party(&plan->next->key, old->owner) &&
           (!*old->heir || sealed_has_party(&plan->next->key, old->heir));
}

/* An old statement, put back as the newest, must not have its readers carried over to a new key. */
static int check_succession(const struct server_plan *plan, const struct sealed_key *old)
{
    struct sealed_key found;

    for (uint64_t block = old->first; block < old->end;)
        TRY(sealed_for_writing(plan->list, block, &found, &block));
    return 0;
}

static bool replaces_readers(const struct reseal *change)
{
    return change->verb == RESEAL_SEAL || change->verb == RESEAL_SET ||
           change->verb == RESEAL_CLEAR;
}

static int open_own(const struct server_plan *plan, const struct sealed_key *old,
                    struct secret **out)
{
    const struct reseal *change = plan->change;
    const uint64_t block = MAX(old->first, change->first);

    /* Only by accepting does an heir take over readers whom someone else has named. */
    if (strcmp(old->owner, plan->caller) != 0 &&
        (strcmp(old->heir, plan->caller) != 0 ||
         !(change->verb == RESEAL_ACCEPT || replaces_readers(change))))
        return FAIL(change->fault, FAULT_DENIED,
                    "block %" PRIu64
                    " is sealed by %s; ask them to make the change, or once they have "
                    "given it to you and you have accepted, use 'rtnfs acl set --sealed'",
                    block, old->owner);
    int result = sealed_unwrap(plan->keyring, plan->view->object->id, old, out);

    if (result == 0)
        result = check_succession(plan, old);
    if (result == VERDICT_SEALED)
        return FAIL(change->fault, FAULT_DENIED,
                    "block %" PRIu64 " was sealed before your slot '%s' was made; run this on a "
                    "mount that an older slot of yours has opened",
                    block, plan->own.name);
    if (result == -EBADMSG)
        return FAIL(change->fault, FAULT_INTEGRITY,
                    "the key of sealed block %" PRIu64
                    " is not its owner's work; restore the file from a backup",
                    block);
    return result;
}

static int change_range(struct server_plan *plan, const struct sealed_key *old)
{
    const struct reseal *change = plan->change;
    const uint64_t first = MAX(old->first, change->first);
    const uint64_t end = MIN(old->end, change->end);
    struct sealed_key *next = &plan->next->key;
    AUTO_SECRET struct secret *secret = NULL;

    TRY(open_own(plan, old, &secret));
    TRY(choose_people(plan, old));
    if (change->verb == RESEAL_REVOKE && same_people(old, next)) {
        extensions_put_sealed(plan->out, old);
        return 0;
    }
    /* A key that has ever served other blocks too must not reach a new reader. */
    if (!replaces_readers(change) && first == old->made_first && end == old->made_end &&
        shuts_nobody_out(plan, old)) {
        next->first = next->made_first = first;
        next->end = next->made_end = end;
        next->number = old->number;
        next->state = old->state;
        next->id = old->id;
        return wrap_and_put(plan, plan->next, secret);
    }
    put_part(plan, *old, old->first, first, old->state);
    put_part(plan, *old, first, end, SEALED_FORMER);
    put_part(plan, *old, end, old->end, old->state);
    return add_fresh(plan, first, end, old);
}

static int refuse_waiting(const struct server_plan *plan, const struct peer *slot)
{
    return FAIL(
        plan->change->fault, FAULT_OTHER,
        "the new key of '%s' waits for an admin, and the old one would open the range; have "
        "an admin mount the volume, and try again",
        slot->name);
}

static int check_named(const struct server_plan *plan, const char *principal)
{
    bool has_slot = false;

    for (const struct peer *slot = plan->slots; slot < plan->slots + plan->slot_count; slot++) {
        if (strcmp(slot->principal, principal) != 0)
            continue;
        if (slot->awaits_admin)
            return refuse_waiting(plan, slot);
        has_slot = true;
    }
    if (has_slot)
        return 0;
    return FAIL(plan->change->fault, FAULT_OTHER,
                "%s has no slot in this volume to wrap a key to; check the name, or have an admin "
                "run 'rtnfs key add'. A guest needs 'rtnfs key role', and someone who has just "
                "joined needs an admin's mount",
                principal);
}

static int check_slots(const struct server_plan *plan)
{
    const struct reseal *change = plan->change;

    if (strcmp(plan->own.principal, plan->caller) != 0)
        return FAIL(change->fault, FAULT_DENIED,
                    "this mount was opened with the slot '%s', which is not %s's; mount with a "
                    "key of your own to change sealed ranges",
                    plan->own.name, plan->caller);
    if (plan->own.is_unvouched)
        return FAIL(change->fault, FAULT_DENIED,
                    "a guest has no part in sealed ranges until an admin vouches for them; ask one "
                    "to run 'rtnfs key role' for '%s'",
                    plan->own.name);
    if (plan->own.kind == SLOT_INVITATION)
        return refuse_waiting(plan, &plan->own);
    if (change->verb == RESEAL_SEAL || change->verb == RESEAL_SET)
        TRY(check_named(plan, plan->caller));
    for (size_t i = 0; change->verb != RESEAL_REVOKE && i < change->name_count; i++)
        TRY(check_named(plan, change->names[i]));
    return 0;
}

/* Of the ranges that the change concerns, the first that ends after the block. */
static bool next_concerned(const struct server_plan *plan, struct span list, uint64_t block,
                           struct sealed_key *out)
{
    struct sealed_key each;
    bool found = false;

    for (struct reader in = reader_of(list); sealed_next(&in, &each) > 0;) {
        if (reseal_concerns(plan->change, plan->view, &each) && each.end > block &&
            (!found || each.first < out->first)) {
            *out = each;
            found = true;
        }
    }
    return found;
}

int reseal_plan(const struct reseal *change, const struct view *view, struct span list,
                struct writer *out)
{
    const struct volume *volume = view->object->volume;
    SCOPED(plan_clear)
    struct server_plan plan = {change,
                               view,
                               volume->keyring,
                               volume->principal,
                               list,
                               .next = calloc(1, sizeof *plan.next),
                               .waiting = calloc(1, sizeof *plan.waiting),
                               .out = out};
    uint64_t block = change->first;
    struct sealed_key key;

    if (!plan.next || !plan.waiting)
        return -ENOMEM;
    TRY(keyring_own_peer(plan.keyring, &plan.own));
    TRY(keyring_peers(plan.keyring, &plan.slots, &plan.slot_count));
    TRY(check_slots(&plan));
    for (struct reader in = reader_of(list); sealed_next(&in, &key) > 0;)
        if (!reseal_concerns(change, view, &key))
            extensions_put_sealed(out, &key);
    for (; next_concerned(&plan, list, block, &key); block = key.end) {
        TRY(add_gap(&plan, block, key.first));
        TRY(change_range(&plan, &key));
    }
    TRY(add_gap(&plan, block, change->end));
    return flush_waiting(&plan);
}

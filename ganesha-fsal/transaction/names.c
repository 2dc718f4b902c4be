#include "ganesha-fsal/transaction/names.h"

#include "format/sizes.h"
#include "ganesha-fsal/reserved.h"

void names_release(struct name_change *change)
{
    struct party *parties[] = {&change->from, &change->to, &change->subject, &change->victim};

    for (size_t i = 0; i < COUNT_OF(parties); i++) {
        handle_release(parties[i]->object);
        handle_release(parties[i]->body);
    }
    handle_release(change->new_object);
}

bool names_moves_directory(const struct name_change *change)
{
    return change->kind == NAME_RENAME && handle_is_directory(change->subject.object) &&
           !handle_same(change->from.object, change->to.object);
}

/* -ESTALE for a party that has gone means that the directory has changed under the client. */
static int find_body(struct party *party)
{
    int result = party->object ? reserved_body_of(party->object, &party->body) : 0;

    if (result == -ESTALE)
        return -ECONFLICT;
    return result == -ENODATA ? 0 : result;
}

int names_resolve(struct name_change *change)
{
    if (change->kind == NAME_RENAME)
        TRY(below_lookup_if_present(change->to.object, change->to_name, &change->victim.object));
    TRY(find_body(&change->from));
    TRY(find_body(&change->to));
    TRY(find_body(&change->subject));
    return find_body(&change->victim);
}

int names_check_leads_to(struct handle *directory, const char *name, const struct handle *expected)
{
    AUTO(handle_release) struct handle *found = NULL;

    TRY(below_lookup_if_present(directory, name, &found));
    return found == expected || handle_same(found, expected) ? 0 : -ECONFLICT;
}

int names_confirm(const struct name_change *change)
{
    if (change->kind == NAME_REMOVE)
        return names_check_leads_to(change->from.object, change->from_name, change->victim.object);
    if (change->kind != NAME_RENAME)
        return 0;
    TRY(names_check_leads_to(change->from.object, change->from_name, change->subject.object));
    return names_check_leads_to(change->to.object, change->to_name, change->victim.object);
}

int names_check_absent(struct handle *directory, const char *name)
{
    int result = names_check_leads_to(directory, name, NULL);

    return result == -ECONFLICT ? -EEXIST : result;
}

static int refuse_child(struct handle *directory, const char *name, struct handle *entry,
                        void *unused)
{
    (void)directory, (void)entry, (void)unused;
    return strcmp(name, DIRECTORY_BODY_NAME) == 0 || strcmp(name, PARKED_BODY_NAME) == 0
               ? 0
               : -ENOTEMPTY;
}

int names_check_empty(struct handle *directory)
{
    return below_list(directory, refuse_child, NULL);
}

static int change_name(const struct name_change *change)
{
    if (change->kind == NAME_LINK)
        return below_link(change->subject.object, change->to.object, change->to_name);
    if (change->kind == NAME_REMOVE)
        return below_unlink(change->from.object, change->from_name, change->victim.object);
    return below_rename(change->subject.object, change->from.object, change->from_name,
                        change->to.object, change->to_name);
}

static int park_body(struct handle *directory, struct handle *parent, struct handle **body)
{
    AUTO(handle_release) struct handle *left_by_crash = NULL;

    TRY(below_lookup_if_present(directory, PARKED_BODY_NAME, &left_by_crash));
    if (left_by_crash)
        TRY(below_unlink(directory, PARKED_BODY_NAME, left_by_crash));
    TRY(below_lookup_if_present(directory, DIRECTORY_BODY_NAME, body));
    return *body ? below_rename(*body, directory, DIRECTORY_BODY_NAME, parent, PARKED_BODY_NAME)
                 : 0;
}

static void unpark_body(struct handle *directory, struct handle *parent, struct handle *body,
                        bool directory_is_gone)
{
    int result = directory_is_gone
                     ? below_unlink(parent, PARKED_BODY_NAME, body)
                     : below_rename(body, parent, PARKED_BODY_NAME, directory, DIRECTORY_BODY_NAME);

    if (result < 0)
        LogCrit(COMPONENT_FSAL,
                "the body of directory inode %" PRIu64 " is left as " PARKED_BODY_NAME
                " in its parent: %s; check the export's file system",
                directory->base.fileid, strerror(-result));
}

/* After a rename over one name of a file, libcephfs takes its other names for absent. */
static int replace_one_link(const struct name_change *change)
{
    struct handle *parent = change->to.object;
    struct handle *victim = change->victim.object;

    TRY(below_rename(victim, parent, change->to_name, parent, PARKED_BODY_NAME));
    const int result = change_name(change);
    const int cleared =
        result == 0 ? below_unlink(parent, PARKED_BODY_NAME, victim)
                    : below_rename(victim, parent, PARKED_BODY_NAME, parent, change->to_name);
    if (cleared < 0)
        LogFatal(COMPONENT_FSAL,
                 "cannot finish a rename in directory inode %" PRIu64
                 ": %s; check the Ceph cluster, and start the server again to finish it",
                 parent->base.fileid, strerror(-cleared));
    return result;
}

int names_apply(const struct name_change *change)
{
    struct handle *parent = change->kind == NAME_REMOVE ? change->from.object : change->to.object;
    struct handle *victim = change->victim.object;
    AUTO(handle_release) struct handle *body = NULL;
    AS_SERVER;

    if (on_ceph() && change->kind == NAME_RENAME && victim && !handle_is_directory(victim)) {
        struct facts facts;

        TRY(below_facts(victim, &facts));
        if (facts.links > 1)
            return handle_same(change->subject.object, victim) ? 0 : replace_one_link(change);
    }
    /* An unlinked body could not be put back if the change were refused. */
    if (victim && handle_is_directory(victim))
        TRY(park_body(victim, parent, &body));
    int result = change_name(change);
    if (body)
        unpark_body(victim, parent, body, result == 0);
    return result;
}

int names_recover_parked(struct handle *parent, struct handle *victim)
{
    AUTO(handle_release) struct handle *parked = NULL;

    TRY(below_lookup_if_present(parent, PARKED_BODY_NAME, &parked));
    if (!parked)
        return 0;
    int result =
        handle_is_directory(victim) ? names_check_absent(victim, DIRECTORY_BODY_NAME) : -EEXIST;
    if (result == -EEXIST)
        return below_unlink(parent, PARKED_BODY_NAME, parked);
    TRY(result);
    return below_rename(parked, parent, PARKED_BODY_NAME, victim, DIRECTORY_BODY_NAME);
}

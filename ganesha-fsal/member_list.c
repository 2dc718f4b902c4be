#include "ganesha-fsal/member_list.h"

#include "common/text.h"
#include "ganesha-fsal/compat.h"
#include "keymgmt/roles.h"

static int compare(const void *a, const void *b)
{
    return strcmp(((const struct member *)a)->principal, ((const struct member *)b)->principal);
}

struct member *member_list_find(const struct member_list *list, const char *principal)
{
    struct member wanted;

    (void)snprintf(wanted.principal, sizeof wanted.principal, "%s", principal);
    return bsearch(&wanted, list->items, list->count, sizeof wanted, compare);
}

/* Finds or adds one, in a list that has room and is still to be sorted. */
static struct member *put(struct member_list *list, const char *principal)
{
    struct member *place = list->items;

    while (place < list->items + list->count && strcmp(place->principal, principal) != 0)
        place++;
    list->count += place == list->items + list->count;
    (void)snprintf(place->principal, sizeof place->principal, "%s", principal);
    return place;
}

const char *member_adopter(const struct record *record, const char *leaver)
{
    const struct adoption *adoption = record_adoption(record, leaver);

    return adoption && !record_slot_of(record, leaver) ? adoption->adopter : NULL;
}

struct member_list member_list_of_record(const struct record *record)
{
    struct member_list list = {
        .items = gsh_calloc(record->slot_count + 2 * record->adoption_count, sizeof *list.items)};

    for (size_t i = 0; i < record->slot_count; i++) {
        const struct standing standing = record_standing(record, record->slots[i].principal);
        struct member *member = put(&list, record->slots[i].principal);

        member->role = standing.role;
        member->end = standing.end;
        member->is_admin = standing.is_admin;
    }
    for (size_t i = 0; i < record->adoption_count; i++) {
        const struct adoption *adoption = &record->adoptions[i];

        if (!member_adopter(record, adoption->leaver))
            continue;
        memcpy(put(&list, adoption->leaver)->adopter, adoption->adopter, sizeof adoption->adopter);
        put(&list, adoption->adopter)->has_adopted = true;
    }
    list.is_solitary = list.count == 1;
    for (size_t i = 0; i + 1 < record->summary.epoch; i++)
        list.is_solitary &= record->past[i].ending == ENDING_RENEWED ||
                            strcmp(record->past[i].principal, list.items->principal) == 0;
    qsort(list.items, list.count, sizeof *list.items, compare);
    return list;
}

/* Once their former name has no slot, one under their present name counts, if that is theirs. */
static void add_renamed(struct member_list *all, const struct member_list *slots,
                        const struct admission *admission)
{
    const struct member *former = member_list_find(slots, admission->acts_as.principal);

    if (!former || !former->end)
        return;
    struct member *member = put(all, admission->principal);

    member->acts_as = admission->acts_as;
    member->role = former->role;
    member->end = former->end;
    member->has_adopted = former->has_adopted;
    member->is_admin = former->is_admin;
    member->is_renamed = true;
}

struct member_list member_list_with_admissions(const struct member_list *slots,
                                               const struct admissions *admissions)
{
    struct member_list all = *slots;

    all.items = gsh_calloc(slots->count + admissions->count + 1, sizeof *all.items);
    memcpy(all.items, slots->items, slots->count * sizeof *all.items);
    /* Whoever has a former name here is somebody else. */
    for (struct member *each = all.items; each < all.items + all.count; each++)
        if (admissions_find_renamed(admissions, each->principal))
            each->end = 0;
    for (size_t i = 0; i < admissions->count; i++) {
        const struct admission *each = &admissions->items[i];

        if (each->is_renamed) {
            add_renamed(&all, slots, each);
            continue;
        }
        const struct member *model = member_list_find(
            slots, *each->acts_as.principal ? each->acts_as.principal : each->principal);
        struct member *member = put(&all, each->principal);

        member->acts_as = each->acts_as;
        member->role = model ? model->role : ROLE_MEMBER;
        member->has_adopted = model && model->has_adopted;
        member->end = NO_END;
        member->is_admitted = true;
        all.is_solitary = false;
    }
    qsort(all.items, all.count, sizeof *all.items, compare);
    return all;
}

#include "tools/ledger/differences.h"

#include "client-module/volume/seal_check.h"
#include "client-module/volume/volume.h"
#include "common/log.h"
#include "keymgmt/held_record.h"
#include "tools/walker/each_object.h"

#include <string.h>
#include <time.h>

void differences_clear(struct differences *differences)
{
    free(differences->objects);
    edition_release_scoped(&differences->edition);
    published_free_scoped(&differences->published);
}

int differences_add(void *differences, const struct ledger_entry *object)
{
    struct differences *list = differences;

    if ((list->count & (list->count - 1)) == 0) {
        struct ledger_entry *more = reallocarray(list->objects, 2 * list->count + 1, sizeof *more);

        if (!more)
            return -ENOMEM;
        list->objects = more;
    }
    list->objects[list->count++] = *object;
    return 0;
}

static int walk_volume(struct differences *differences,
                       int (*visit)(void *, const char *, struct store_object *),
                       struct fault *fault)
{
    struct each_object each = {differences->remote.client, differences->remote.volume_name,
                               differences->keyring, visit, .context = differences};

    TRY(each_object_run(&each, fault));
    differences->skipped = each.skipped;
    return 0;
}

static int compare_ids(const void *left, const void *right)
{
    return memcmp(((const struct ledger_entry *)left)->id, ((const struct ledger_entry *)right)->id,
                  OBJECT_ID_BYTES);
}

static void sort(struct differences *differences)
{
    if (differences->count)
        qsort(differences->objects, differences->count, sizeof *differences->objects, compare_ids);
}

struct ledger_entry *differences_find(const struct differences *differences,
                                      const uint8_t id[OBJECT_ID_BYTES])
{
    struct ledger_entry wanted;

    memcpy(wanted.id, id, OBJECT_ID_BYTES);
    return differences->count ? bsearch(&wanted, differences->objects, differences->count,
                                        sizeof wanted, compare_ids)
                              : NULL;
}

/* A generation of zero marks one that has been shown. */
static int show_if_forked(void *context, const char *path, struct store_object *object)
{
    struct differences *differences = context;
    struct ledger_entry *fork = differences_find(differences, object->id);

    if (!fork)
        return 0;
    fork->generation = 0;
    return differences->show(differences->context, VERDICT_FORK, fork->id, path);
}

int differences_show_forks(struct differences *differences)
{
    struct ledger_entry *forks = differences->objects;
    struct fault fault = {0};

    if (!differences->count)
        return 0;
    sort(differences);
    if (walk_volume(differences, show_if_forked, &fault) < 0)
        log_warning("%s", fault.text);
    for (size_t i = 0; i < differences->count; i++)
        if (forks[i].generation)
            TRY(differences->show(differences->context, VERDICT_FORK, forks[i].id, NULL));
    return 0;
}

int differences_find_former_volume(const struct differences *differences,
                                   uint8_t id[VOLUME_ID_BYTES], struct fault *fault)
{
    const struct volume_facts facts = keyring_facts(differences->keyring);
    const int is_known = ledger_recall_share(differences->share, id, fault);

    return is_known > 0 ? memcmp(id, facts.volume_id, VOLUME_ID_BYTES) != 0 : is_known;
}

int differences_find_returned(const struct differences *differences, const struct record *record,
                              int (*show)(void *context, const struct record_slot *slot),
                              void *context, struct fault *fault)
{
    AUTO_FREE struct undone_removal *earlier = calloc(INDEX_UNDONE_MAX, sizeof *earlier);
    SCOPED(held_record_clear) struct held_record held = {0};
    struct ledger_record_order order;
    const int count = earlier ? ledger_list_undone(differences->ledger, earlier, fault) : -ENOMEM;

    TRY(count);
    TRY(ledger_compare_record(differences->ledger, differences->record, &order, fault));
    TRY(ledger_copy_record(differences->ledger, &held.bytes, &held.size, fault));
    const bool was_later = freshness_of_order(order.order) != VERDICT_SOUND &&
                           record_decode(span_of(held.bytes, held.size), &held.record) == 0;

    for (const struct record_slot *slot = record->slots; slot < record->slots + record->slot_count;
         slot++) {
        bool has_returned = was_later && removal_is_undone(&held.record, slot, time(NULL));

        for (int i = 0; i < count && !has_returned; i++)
            has_returned = removal_still_undone(record, &earlier[i]) == slot;
        TRY(has_returned ? show(context, slot) : 0);
    }
    return 0;
}

static int judge_by_published(struct differences *differences, const struct ledger_entry *state,
                              struct ledger_head head)
{
    struct published_entry entry = {0};

    if (published_is_refused(differences->published))
        return VERDICT_SOUND;
    TRY(edition_find(differences->edition, state->id, &entry));
    if (memcmp(entry.digest, state->digest, sizeof entry.digest) == 0)
        return VERDICT_SOUND;
    const int result = published_check_head(differences->published, head);
    const enum verdict verdict = freshness_judge_published(&entry, state);

    TRY(verdict_is_refusal(result) ? 0 : result);
    if (result < 0)
        differences->of_published =
            result == VERDICT_LEDGER_FORKED ? VERDICT_FORK : VERDICT_ROLLBACK;
    differences->against_published += verdict != VERDICT_SOUND;
    return verdict;
}

static int show_if_unsealed(struct differences *differences, const char *path,
                            struct store_object *object)
{
    const int result = seal_check_against(object, differences->ledger);

    if (result != VERDICT_SEAL_LOST)
        return result;
    differences->unsealed++;
    return differences->show(differences->context, VERDICT_SEAL_LOST, object->id, path);
}

static int add_if_behind(void *context, const char *path, struct store_object *object)
{
    struct differences *differences = context;
    struct ledger_entry state;
    struct ledger_entry held;
    struct ledger_head head;

    TRY(volume_state_of(object, &state, &head));
    if (ledger_recall(differences->ledger, state.id, &held) < 0)
        return -ECANCELED;
    const int by_others = judge_by_published(differences, &state, head);

    TRY(verdict_is_refusal(by_others) ? 0 : by_others);
    const enum verdict verdict = freshness_judge(&held, &state) ?: by_others;

    if (verdict == VERDICT_SOUND)
        return show_if_unsealed(differences, path, object);
    TRY(differences->show(differences->context, verdict, state.id, path));
    return differences_add(differences, &state);
}

/* As a machine would that has seen nothing. */
static int read_published(struct differences *differences, struct fault *fault)
{
    TRY(published_new(differences->remote, differences->keyring, NULL, &differences->published));
    const int result = published_read(differences->published, PUBLISHED_WHOLE, fault);

    differences->edition = published_edition(differences->published);
    differences->of_published = published_refusal(differences->published).verdict;
    if (!differences->of_published)
        return result;
    *fault = (struct fault){0};
    return 0;
}

int differences_find_objects(struct differences *differences, struct fault *fault)
{
    TRY(ledger_walk_begin(differences->ledger, fault));
    TRY(read_published(differences, fault));
    TRY(walk_volume(differences, add_if_behind, fault));
    sort(differences);
    return ledger_walk_unmet(differences->ledger, &differences->unmet, fault);
}

static int note(void *context, const char *path, struct store_object *object)
{
    const struct differences *differences = context;
    struct ledger_entry state;
    struct ledger_entry held;
    struct ledger_head head;

    (void)path;
    TRY(volume_state_of(object, &state, &head));
    return ledger_note(differences->ledger, &state, 0, &held);
}

int differences_note_all(struct differences *differences, struct fault *fault)
{
    return walk_volume(differences, note, fault);
}

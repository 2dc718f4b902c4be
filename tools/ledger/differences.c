#include "tools/ledger/differences.h"

#include "client-module/volume/volume.h"
#include "common/log.h"
#include "tools/walker/each_object.h"

#include <string.h>

void differences_clear(struct differences *differences)
{
    free(differences->objects);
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
    struct each_object each = {differences->client, differences->volume_name, differences->keyring,
                               visit, .context = differences};

    TRY(each_object_run(&each, fault));
    differences->skipped = each.skipped;
    return 0;
}

static int compare_ids(const void *left, const void *right)
{
    return memcmp(((const struct ledger_entry *)left)->id, ((const struct ledger_entry *)right)->id,
                  OBJECT_ID_BYTES);
}

/* A generation of zero marks one that has been shown. */
static int show_if_forked(void *context, const char *path, struct store_object *object)
{
    struct differences *differences = context;
    struct ledger_entry state;

    TRY(volume_state_of(object, &state));
    struct ledger_entry *fork =
        bsearch(&state, differences->objects, differences->count, sizeof *fork, compare_ids);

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
    qsort(forks, differences->count, sizeof *forks, compare_ids);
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

static int add_if_behind(void *context, const char *path, struct store_object *object)
{
    struct differences *differences = context;
    struct ledger_entry state;
    struct ledger_entry held;

    TRY(volume_state_of(object, &state));
    if (ledger_recall(differences->ledger, state.id, &held) < 0)
        return -ECANCELED;
    const enum verdict verdict = freshness_judge(&held, &state);

    if (verdict == VERDICT_SOUND)
        return 0;
    TRY(differences->show(differences->context, verdict, state.id, path));
    return differences_add(differences, &state);
}

int differences_find_objects(struct differences *differences, struct fault *fault)
{
    TRY(ledger_walk_begin(differences->ledger, fault));
    TRY(walk_volume(differences, add_if_behind, fault));
    return ledger_walk_unmet(differences->ledger, &differences->unmet, fault);
}

int differences_accept(const struct differences *differences, struct fault *fault)
{
    TRY(ledger_walk_accept(differences->ledger, differences->objects, differences->count, fault));
    return ledger_accept_volume(differences->ledger, differences->share, differences->record,
                                fault);
}

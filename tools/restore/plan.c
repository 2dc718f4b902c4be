/* Compares a snapshot's tree with the live one. */
#include "tools/restore/steps.h"

#include "common/text.h"
#include "tools/restore/contents.h"

#include <string.h>

static int keep(struct steps *steps, struct step *step)
{
    WITH_LOCK(&steps->lock);

    if (steps->count == steps->capacity) {
        const size_t capacity = 2 * steps->capacity + 64;
        struct step **all = reallocarray(steps->all, capacity, sizeof(void *));

        if (!all)
            return -ENOMEM;
        steps->all = all;
        steps->capacity = capacity;
    }
    steps->all[steps->count++] = (struct step *)walker_hold(&step->base);
    return 0;
}

static bool has_same_contents(const struct pair *pair)
{
    const struct stat *then = &pair->like.stat;
    char targets[2][PATH_MAX];

    if (pair->live_result < 0 || ((then->st_mode ^ pair->live.st_mode) & S_IFMT))
        return false;
    if (S_ISLNK(then->st_mode))
        return place_read_link(&pair->from, targets[0]) == 0 &&
               place_read_link(&pair->to, targets[1]) == 0 && strcmp(targets[0], targets[1]) == 0;
    if (!S_ISREG(then->st_mode))
        return then->st_rdev == pair->live.st_rdev;
    if (file_state_same_blocks(&pair->then, &pair->now))
        return true;
    if (then->st_size != pair->live.st_size)
        return false;
    AUTO_CLOSE int old = place_open_file(&pair->from);
    AUTO_CLOSE int live = place_open_file(&pair->to);

    return old >= 0 && live >= 0 && contents_are_equal(old, live);
}

static int compare(struct step *step, struct pair *pair)
{
    const struct stat *then = &pair->like.stat;
    const bool is_same_file =
        S_ISREG(then->st_mode) && file_state_same_object(&pair->then, &pair->now);

    step->is_guarded = pair->now.has_rules || pair->now.is_sealed;
    step->finding = pair->live_result == -ENOENT ? FOUND_NOTHING : FOUND_OTHER_CONTENTS;
    /* What is damaged can still be replaced. */
    TRY(pair->live_result == -ENOENT || pair->live_result == -EIO ? 0 : pair->live_result);
    if (!has_same_contents(pair))
        return 0;
    pair_protect(pair, true);
    int differs =
        *step->only ? 0 : likeness_differs(&pair->like, place_target(&pair->to), &pair->live);

    /* Someone else's private file, which has not changed. */
    if (differs == -EACCES && is_same_file && times_are_equal(then->st_ctim, pair->live.st_ctim))
        differs = 0;
    TRY(differs);
    if (!times_are_equal(then->st_mtim, pair->live.st_mtim)) {
        step->is_touched = step->is_directory;
        differs |= !step->is_directory;
    }
    /* Another file's other names are not ours to change. */
    if (differs && !step->is_directory && pair->live.st_nlink > 1 && !is_same_file)
        return 0;
    step->finding = differs ? FOUND_OTHER_ATTRIBUTES : FOUND_SAME;
    step->live_inode = pair->live.st_ino;
    step->is_exposed = step->is_directory && !*step->only &&
                       (pair->live.st_mode & ~then->st_mode & (S_IXGRP | S_IXOTH));
    return 0;
}

static int list_children(struct step *step, const struct pair *pair)
{
    if (*step->only) {
        step->children.bytes = strndup(step->only, strcspn(step->only, "/"));
        if (!step->children.bytes)
            return -ENOMEM;
        step->children.size = strlen(step->children.bytes) + 1;
        return 0;
    }
    AUTO_CLOSE int fd = directory_open_at(pair->from.directory, pair->from.name);

    return fd < 0 ? fd : dir_names_read(fd, &step->children);
}

/* Its mode is to be overwritten in any case, and keeps its own owner from comparing what is in it.
 */
static int open_up(const struct restore *restore, const struct step *step, const struct pair *pair)
{
    const mode_t mode = pair->live.st_mode & ALLPERMS;

    if (!restore->overwrites || step->finding != FOUND_OTHER_ATTRIBUTES || (mode & S_IXUSR) ||
        geteuid() == 0)
        return 0;
    return target_set_mode(place_target(&pair->to), mode | S_IRWXU);
}

static int examine(struct steps *steps, struct step *step)
{
    const struct step *parent = (const struct step *)step->base.parent;
    SCOPED(pair_close) struct pair pair = PAIR_NONE;

    TRY(pair_open(steps, step, parent && parent->finding >= FOUND_OTHER_CONTENTS, &pair));
    step->is_compared = true;
    step->is_directory = S_ISDIR(pair.like.stat.st_mode);
    if (!step->is_directory && pair.like.stat.st_nlink > 1)
        step->linked = pair.like.stat.st_ino;
    TRY(compare(step, &pair));
    if (step->is_directory) {
        TRY(list_children(step, &pair));
        TRY(open_up(steps->restore, step, &pair));
    }
    if (step->finding == FOUND_SAME && !step->is_directory && !step->linked) {
        steps->restore->totals.unchanged++;
        return 0;
    }
    TRY(keep(steps, step));
    return step->is_directory ? walker_enter(&step->base, NULL) : 0;
}

static int visit(void *context, struct walker_node *node)
{
    struct steps *steps = context;
    struct step *step = (struct step *)node;

    TRY(steps_proceed(steps));
    step_judge(steps, step, examine(steps, step), NULL);
    steps->restore->totals.compared++;
    return 0;
}

static bool is_unfinished(const char *name)
{
    uint8_t bytes[UNFINISHED_DIGITS / 2];

    return strncmp(name, UNFINISHED_PREFIX, strlen(UNFINISHED_PREFIX)) == 0 &&
           text_unhex(name + strlen(UNFINISHED_PREFIX), bytes, sizeof bytes) == 0;
}

static int next(void *context, struct walker_node *node, struct walker_node **child)
{
    struct step *directory = (struct step *)node;
    const char *rest = strchr(directory->only, '/');
    const char *name;

    (void)context;
    do
        name = dir_names_next(&directory->children);
    while (name && !*directory->only && is_unfinished(name));
    if (!name) {
        dir_names_clear(&directory->children);
        return 0;
    }
    *child = walker_child(node, name);
    if (!*child)
        return -ENOMEM;
    ((struct step *)*child)->depth = directory->depth + 1;
    ((struct step *)*child)->only = rest ? rest + 1 : "";
    return 0;
}

static void clear(void *context, struct walker_node *node)
{
    (void)context;
    dir_names_clear(&((struct step *)node)->children);
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/*
 * Directories come first, by depth. The names of one file come together, led by the one that the
 * others are best linked to: one that is right already, or else one whose rules the file will get.
 */
static int compare_steps(const void *left, const void *right)
{
    const struct step *a = *(struct step *const *)left;
    const struct step *b = *(struct step *const *)right;

    if (a->is_directory || b->is_directory)
        return ORDER(b->is_directory, a->is_directory) ?: ORDER(a->depth, b->depth);
    return ORDER(a->linked, b->linked) ?: !a->linked ? 0 : ORDER(a->finding, b->finding) ?: ORDER(b->is_guarded, a->is_guarded);
}

static void count_steps(struct steps *steps)
{
    struct restore_totals *totals = &steps->restore->totals;
    const struct step *leader = NULL;

    for (size_t i = 0; i < steps->count; i++) {
        struct step *step = steps->all[i];

        if (!leader || !step->linked || step->linked != leader->linked)
            leader = step;
        if (step->finding < FOUND_OTHER_CONTENTS && step->live_inode != leader->live_inode)
            step->finding = FOUND_OTHER_CONTENTS;
        totals->unchanged += step->finding == FOUND_SAME && !*step->only;
        totals->planned += step->finding != FOUND_SAME;
        if (step->finding != FOUND_SAME && step->finding != FOUND_NOTHING) {
            totals->differing++;
            step_note(steps, step, RESTORE_DIFFERS, 0,
                      step->is_exposed ? "it is more open than it was, so nothing goes into it "
                                         "until its mode is overwritten"
                                       : NULL);
        }
    }
}

int steps_plan(struct steps *steps)
{
    static const struct walker_ops ops = {sizeof(struct step), next, visit, NULL, clear};

    steps->walker.ops = &ops;
    steps->walker.context = steps;
    AUTO(walker_release) struct walker_node *top = walker_root(&steps->walker, "");

    if (!top)
        return -ENOMEM;
    ((struct step *)top)->only = steps->restore->only;
    TRY(visit(steps, top));
    TRY(walker_run(&steps->walker));
    if (steps->count)
        qsort(steps->all, steps->count, sizeof(void *), compare_steps);
    count_steps(steps);
    return steps->stopped;
}

#include "tools/restore/steps.h"

#include "common/clock.h"

#include <fcntl.h>
#include <stdio.h>

static int open_side(int base, const char *top, const struct step *step, struct file_place *out)
{
    AUTO_FREE char *below = walker_path(&step->base);
    AUTO_FREE char *path = NULL;

    if (!below || asprintf(&path, "%s%s", top, step->depth ? below : "") < 0)
        return -ENOMEM;
    return place_open(base, path, out);
}

static int read_state(const struct file_place *place, const struct stat *status,
                      struct file_state *out)
{
    return S_ISREG(status->st_mode) ? file_state_read(place_target(place), out) : 0;
}

int pair_open(const struct steps *steps, const struct step *step, bool is_absent, struct pair *out)
{
    const struct restore *restore = steps->restore;

    TRY(open_side(restore->from, restore->from_name, step, &out->from));
    out->like = (struct likeness){place_target(&out->from), .is_abroad = restore->is_abroad};
    TRY(target_stat(out->like.from, &out->like.stat));
    out->live_result = -ENOENT;
    if (is_absent)
        return 0;
    TRY(read_state(&out->from, &out->like.stat, &out->then));
    TRY(open_side(restore->to, restore->to_name, step, &out->to));
    if (!step->is_compared && clock_now_ns() < steps->doubted_until_ns)
        place_refresh(&out->to);
    out->live_result = target_stat(place_target(&out->to), &out->live)
                           ?: read_state(&out->to, &out->live, &out->now);
    if (out->live_result == -ENODATA)
        out->live_result = 0;
    return 0;
}

void pair_close(struct pair *pair)
{
    place_close(&pair->from);
    place_close(&pair->to);
}

static bool has_acl(const struct file_place *place)
{
    return target_get_xattr(place_target(place), ACCESS_ACL_XATTR, NULL, 0) > 0;
}

/*
 * A snapshot does not keep rules. A file that replaces one with rules gets those, but they are
 * known to be meant for the old bytes only if those are the same file's.
 */
void pair_protect(struct pair *pair, bool keeps_contents)
{
    const bool was_guarded = pair->then.has_rules || pair->then.is_sealed;
    const bool is_guarded = pair->now.has_rules || pair->now.is_sealed;
    const bool is_covered = is_guarded && file_state_same_object(&pair->then, &pair->now) &&
                            pair->now.is_sealed >= pair->then.is_sealed;
    mode_t open = S_IRWXG | S_IRWXO;

    if (!was_guarded && !is_guarded)
        return;
    if (keeps_contents ||
        ((is_covered || !was_guarded) && !has_acl(&pair->from) && !has_acl(&pair->to)))
        open &= ~pair->live.st_mode;
    pair->like.stat.st_mode &= ~open;
    pair->like.skips_acl = true;
}

void step_note(struct steps *steps, const struct step *step, enum restore_note note, int error,
               const char *why)
{
    AUTO_FREE char *path = step->depth ? walker_path(&step->base) : NULL;

    steps->restore->note(steps->restore, note, path ?: "", error, why);
}

int step_judge(struct steps *steps, const struct step *step, int result, const char *why)
{
    if (result >= 0 || result == steps->stopped)
        return result;
    steps->restore->totals.failed++;
    step_note(steps, step, RESTORE_FAILED, -result, why);
    /* Every other file would meet these too. */
    if (result == -ENOTCONN || result == -ENOKEY || result == -EROFS || result == -ETIMEDOUT ||
        result == -EKEYREVOKED)
        steps->stopped = result;
    return result;
}

int steps_proceed(struct steps *steps)
{
    const int result = steps->stopped ?: steps->restore->proceed(steps->restore);

    if (result < 0)
        steps->stopped = result;
    return result;
}

/* Another client may have just changed a file, or given it rules. */
static int doubt(struct steps *steps)
{
    const struct restore *restore = steps->restore;

    TRY(place_doubt(restore->from, &(int64_t){0}));
    return place_doubt(restore->to, &steps->doubted_until_ns);
}

static int run(struct restore *restore, struct steps *steps)
{
    TRY(doubt(steps));
    TRY(steps_plan(steps));
    if (restore->totals.differing && !restore->overwrites) {
        TRY(restore->consent(restore));
        TRY(doubt(steps));
    }
    return steps_apply(steps);
}

int restore_run(struct restore *restore)
{
    struct steps steps = {restore, WALKER(.extra_threads = WALKER_THREADS_MAX - 1),
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    const int result = run(restore, &steps);

    for (size_t i = 0; i < steps.count; i++)
        walker_release(&steps.all[i]->base);
    free(steps.all);
    walker_close(&steps.walker);
    return result;
}

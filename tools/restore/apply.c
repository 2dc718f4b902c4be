/* Makes the directories, then the files, and then gives the directories their attributes. */
#include "tools/restore/steps.h"

#include "common/pool.h"
#include "common/text.h"
#include "format/digest.h"
#include "tools/restore/contents.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

enum {
    THREADS_MAX = 32
};

/* Some of the steps, which can be taken side by side. */
struct stage {
    struct steps *steps;
    struct step **all;
    size_t count;
};

/* A file on its way to its name. */
struct making {
    struct steps *steps;
    struct step *step;
    struct pair pair;
    char name[sizeof UNFINISHED_PREFIX + UNFINISHED_DIGITS];
    bool exists; /* under that name */
    ino_t inode;
    int flaw; /* a failure to give it its attributes */
    const char *why;
};

static void making_close(struct making *making)
{
    if (making->exists)
        unlinkat(making->pair.to.directory, making->name, 0);
    pair_close(&making->pair);
}

static int result_of(int returned)
{
    return returned < 0 ? -errno : returned;
}

static bool is_allowed(const struct steps *steps, const struct step *step)
{
    const struct step *parent = (const struct step *)step->base.parent;

    return !(parent && parent->is_blocked) &&
           (steps->restore->overwrites || step->finding == FOUND_SAME ||
            step->finding == FOUND_NOTHING);
}

static void touch_parent(const struct step *step)
{
    if (step->base.parent)
        ((struct step *)step->base.parent)->is_touched = true;
}

static int count_bytes(void *context, size_t bytes)
{
    struct steps *steps = context;

    steps->restore->totals.bytes += bytes;
    return steps_proceed(steps);
}

/* `original` is the file to link to, if any. Returns a regular file's descriptor. */
static int make_node(const struct making *making, const struct file_place *original)
{
    const struct stat *then = &making->pair.like.stat;
    const int directory = making->pair.to.directory;
    char target[PATH_MAX];

    if (original)
        return result_of(linkat(original->directory, original->name, directory, making->name, 0));
    if (S_ISREG(then->st_mode))
        return result_of(
            openat(directory, making->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!S_ISLNK(then->st_mode))
        return result_of(
            mknodat(directory, making->name, (then->st_mode & S_IFMT) | 0600, then->st_rdev));
    TRY(place_read_link(&making->pair.from, target));
    return result_of(symlinkat(target, directory, making->name));
}

/* The name follows from the final one, so a second run clears away what a killed one has left. */
static int begin(struct making *making, const struct file_place *original)
{
    uint8_t digest[DIGEST_BYTES];

    TRY(digest_of(span_of_text(making->pair.to.name), digest));
    memcpy(making->name, UNFINISHED_PREFIX, sizeof UNFINISHED_PREFIX);
    text_hex(digest, UNFINISHED_DIGITS / 2, making->name + strlen(UNFINISHED_PREFIX));
    touch_parent(making->step);
    int result = make_node(making, original);

    if (result == -EEXIST && unlinkat(making->pair.to.directory, making->name, 0) == 0)
        result = make_node(making, original);
    making->exists = result >= 0;
    return result;
}

static int note_inode(struct making *making, struct target made)
{
    struct stat status;

    TRY(target_stat(made, &status));
    making->inode = status.st_ino;
    return 0;
}

static int fill(struct making *making, int from, struct target made)
{
    struct restore *restore = making->steps->restore;
    const struct pair *pair = &making->pair;
    struct likeness like = pair->like;
    struct file_state state;

    TRY(note_inode(making, made));
    if (pair->then.is_sealed && !pair->now.is_sealed && file_state_read(made, &state) != -ENODATA) {
        making->why = "it was sealed, and the copy cannot be; mount with a key of your own, or "
                      "restore it to a place outside the volume";
        TRY(restore->seal(restore, made.fd));
        making->why = NULL;
    }
    TRY(contents_copy(from, made.fd, like.stat.st_size, count_bytes, making->steps));
    /* Only its mode protects it until it has the name, and with that the rules. */
    if (like.skips_acl) {
        like.stat.st_mode &= ~(S_IRWXG | S_IRWXO);
        if (target_get_xattr(made, ACCESS_ACL_XATTR, NULL, 0) > 0)
            TRY(target_remove_xattr(made, ACCESS_ACL_XATTR));
    }
    making->flaw = likeness_give(&like, made);
    /* A mount keeps its changes in order. Another file system may keep the rename alone. */
    return restore->is_abroad && making->step->finding != FOUND_NOTHING ? result_of(fsync(made.fd))
                                                                        : 0;
}

static int make_file(struct making *making)
{
    AUTO_CLOSE int from = place_open_file(&making->pair.from);

    TRY(from);
    const int fd = begin(making, NULL);

    TRY(fd);
    const int filled = fill(making, from, (struct target){.fd = fd});
    const int closed = result_of(close(fd));

    return filled ?: closed;
}

static int make_other(struct making *making, const struct file_place *original)
{
    const struct likeness *like = &making->pair.like;
    const struct target made = target_at(making->pair.to.directory, making->name);

    if (like->is_abroad && (S_ISCHR(like->stat.st_mode) || S_ISBLK(like->stat.st_mode))) {
        making->why = "a device file is restored only inside its mount";
        return -EPERM;
    }
    TRY(begin(making, original));
    making->flaw = original ? 0 : likeness_give(like, made);
    return note_inode(making, made);
}

static int rename_to_new(int directory, const char *from, const char *to)
{
    if (renameat2(directory, from, directory, to, RENAME_NOREPLACE) == 0)
        return 0;
    if (errno != EINVAL) /* as from NFS, which lacks the flag */
        return -errno;
    TRY(result_of(linkat(directory, from, directory, to, 0)));
    return result_of(unlinkat(directory, from, 0));
}

static int give_name(struct making *making)
{
    const struct file_place *to = &making->pair.to;
    const struct stat *live = &making->pair.live;
    struct stat status;

    TRY(target_stat(target_at(to->directory, making->name), &status));
    if (status.st_ino != making->inode) {
        making->exists = false;
        making->why = "another restore is at work on it";
        return -EBUSY;
    }
    if (making->step->finding == FOUND_NOTHING) {
        TRY(rename_to_new(to->directory, making->name, to->name));
    } else {
        if (S_ISDIR(live->st_mode))
            TRY(result_of(unlinkat(to->directory, to->name, AT_REMOVEDIR)));
        TRY(result_of(renameat(to->directory, making->name, to->directory, to->name)));
    }
    making->exists = live->st_ino == making->inode; /* then a rename does nothing */
    return 0;
}

static int replace(struct making *making, const struct file_place *original)
{
    struct pair *pair = &making->pair;
    const mode_t mode = pair->like.stat.st_mode;

    if (original) {
        TRY(make_other(making, original));
        return give_name(making);
    }
    pair_protect(pair, false);
    TRY(S_ISREG(mode) ? make_file(making) : make_other(making, NULL));
    TRY(give_name(making));
    making->steps->restore->totals.taken_over += S_ISREG(mode) && !pair->then.is_mine;
    if (pair->like.skips_acl && (pair->like.stat.st_mode & (S_IRWXG | S_IRWXO)) && !making->flaw)
        making->flaw = likeness_give(&pair->like, place_target(&pair->to));
    if (pair->like.stat.st_mode != mode || (pair->like.skips_acl && !pair->now.has_rules))
        step_note(making->steps, making->step, RESTORE_NARROWED, 0, NULL);
    if (!making->flaw && likeness_drops_privileges(&pair->like)) {
        making->why = "its contents are back, but not its set-id bits or security xattrs; that "
                      "takes its owner or root, and a place inside its mount";
        making->flaw = -EPERM;
    }
    return 0;
}

static int amend(struct making *making)
{
    struct pair *pair = &making->pair;

    TRY(pair->live_result);
    if (pair->live.st_ino != making->step->live_inode) {
        making->why = "it has been replaced meanwhile";
        return -EBUSY;
    }
    pair_protect(pair, true);
    return likeness_give(&pair->like, place_target(&pair->to));
}

/* Sets *original to the file, once a first name has it. */
static void restore_name(struct steps *steps, struct step *step, struct file_place *original)
{
    SCOPED(making_close) struct making making = {steps, step, .pair = PAIR_NONE};
    const bool is_first = original->directory < 0;
    int result = pair_open(steps, step, false, &making.pair);

    if (result == 0 && step->finding >= FOUND_OTHER_CONTENTS)
        result = replace(&making, is_first ? NULL : original);
    else if (result == 0 && step->finding == FOUND_OTHER_ATTRIBUTES)
        result = amend(&making);
    if (result == 0 && is_first) {
        *original = making.pair.to;
        making.pair.to.directory = -1;
    }
    if (result == 0 && making.flaw && !making.why)
        making.why = "its contents are back, but not all its attributes";
    if (result == -ENOTEMPTY)
        making.why = "a directory has its name now; move that away";
    if (step_judge(steps, step, result ?: making.flaw, making.why) == 0)
        steps->restore->totals.restored += step->finding != FOUND_SAME;
}

/* All the names of one file are the work of the first. */
static void restore_file(void *context, size_t index)
{
    const struct stage *stage = context;
    const ino_t linked = stage->all[index]->linked;
    SCOPED(place_close) struct file_place original = PLACE_NONE;
    bool differs = stage->all[index]->finding != FOUND_SAME;
    size_t end = index + 1;

    if (linked && index && stage->all[index - 1]->linked == linked)
        return;
    for (; linked && end < stage->count && stage->all[end]->linked == linked; end++)
        differs |= stage->all[end]->finding != FOUND_SAME;
    for (; differs && index < end && steps_proceed(stage->steps) == 0; index++)
        if (is_allowed(stage->steps, stage->all[index]))
            restore_name(stage->steps, stage->all[index], &original);
}

/* Before anything is put into it, it gets all but its times and any limit on its owner. */
static int prepare_directory(const struct steps *steps, struct step *step)
{
    SCOPED(pair_close) struct pair pair = PAIR_NONE;
    const struct file_place *to = &pair.to;

    TRY(pair_open(steps, step, false, &pair));
    if (step->finding >= FOUND_OTHER_CONTENTS) {
        touch_parent(step);
        if (step->finding == FOUND_OTHER_CONTENTS)
            TRY(result_of(unlinkat(to->directory, to->name, 0)));
        TRY(result_of(mkdirat(to->directory, to->name, 0700)));
    } else {
        TRY(pair.live_result ?: S_ISDIR(pair.live.st_mode) ? 0 : -ENOTDIR);
    }
    if (step->finding == FOUND_SAME &&
        (*step->only || geteuid() == 0 || (pair.live.st_mode & S_IRWXU) == S_IRWXU))
        return 0;
    step->is_touched = true;
    pair.like.stat.st_mode |= S_IRWXU;
    const int result = likeness_give(&pair.like, place_target(to));

    /* Any other failure comes again at the end. Private files must not go into an open folder. */
    return step->is_exposed ? result : 0;
}

static void open_directory(void *context, size_t index)
{
    const struct stage *stage = context;
    struct step *step = stage->all[index];
    const struct step *parent = (const struct step *)step->base.parent;

    if (steps_proceed(stage->steps) < 0 || (parent && parent->is_blocked))
        step->is_blocked = true;
    else if (!is_allowed(stage->steps, step))
        step->is_blocked = step->finding == FOUND_OTHER_CONTENTS || step->is_exposed;
    else if (step->finding != FOUND_SAME || step->has_work)
        step->is_blocked =
            step_judge(stage->steps, step, prepare_directory(stage->steps, step), NULL) < 0;
}

static int finish_directory(const struct steps *steps, const struct step *step)
{
    SCOPED(pair_close) struct pair pair = PAIR_NONE;

    TRY(pair_open(steps, step, false, &pair));
    TRY(pair.live_result);
    if (!S_ISDIR(pair.live.st_mode))
        return -ENOTDIR;
    const int result = likeness_give(&pair.like, place_target(&pair.to));

    /* Someone else's directory, whose time is only that of our own changes. */
    return step->finding == FOUND_SAME && (result == -EPERM || result == -EACCES) ? 0 : result;
}

/* Also after an interruption, so that none stays more open than it was. */
static void close_directory(void *context, size_t index)
{
    const struct stage *stage = context;
    const struct step *step = stage->all[index];
    struct restore *restore = stage->steps->restore;

    if (step->is_blocked || !is_allowed(stage->steps, step) ||
        (step->finding == FOUND_SAME && (!step->is_touched || *step->only)))
        return;
    if (step_judge(stage->steps, step, finish_directory(stage->steps, step), NULL) == 0)
        restore->totals.restored += step->finding != FOUND_SAME;
}

static void run_stage(struct steps *steps, size_t first, size_t end, void (*run)(void *, size_t))
{
    pool_each(end - first, THREADS_MAX, run,
              &(struct stage){steps, steps->all + first, end - first});
}

int steps_apply(struct steps *steps)
{
    struct step **all = steps->all;
    size_t end = 0;

    for (size_t i = 0; i < steps->count; i++)
        if (all[i]->finding != FOUND_SAME && all[i]->base.parent)
            ((struct step *)all[i]->base.parent)->has_work = true;
    for (size_t first = 0; first < steps->count && all[first]->is_directory; first = end) {
        while (end < steps->count && all[end]->is_directory && all[end]->depth == all[first]->depth)
            end++;
        run_stage(steps, first, end, open_directory);
    }
    if (end < steps->count)
        run_stage(steps, end, steps->count, restore_file);
    for (size_t first = end; end; end = first) {
        while (first && all[first - 1]->depth == all[end - 1]->depth)
            first--;
        run_stage(steps, first, end, close_directory);
    }
    return steps->stopped;
}

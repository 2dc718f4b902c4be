/* rtnfs restore: brings a file or tree back from a snapshot. */
#include "tools/restore/restore.h"

#include "cli/command.h"
#include "cli/options.h"
#include "cli/snapshot/located.h"
#include "cli/verify_report.h"
#include "client-module/daemon/unmount.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "tools/restore/place.h"
#include "tools/verify/wording.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

enum {
    SHOWN_MAX = 20, /* of the names that a question is about */
    PROGRESS_NS = 200 * NS_PER_MS,
};

struct restoring {
    struct restore restore;
    struct file_place from, to;
    struct mount_entry mount; /* that `to` lies in, if any */
    char top[PATH_MAX];       /* the path of `to` */
    bool is_in_place;
    bool can_ask;
    bool shows_progress;

    pthread_mutex_t lock; /* guards the rest, and standard error */
    int64_t due_ns;
    enum fault_kind kind; /* of the first failure */
};

static atomic_bool is_interrupted;

static void job_close(struct restoring *job)
{
    place_close(&job->from);
    place_close(&job->to);
}

/* A second signal ends the process. */
static void catch_signals(void (*handler)(int))
{
    const struct sigaction action = {.sa_handler = handler,
                                     .sa_flags = SA_RESTART | (int)SA_RESETHAND};

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static void on_signal(int number)
{
    (void)number;
    is_interrupted = true;
}

static int proceed(struct restore *restore)
{
    struct restoring *job = (struct restoring *)restore;
    const struct restore_totals *totals = &restore->totals;
    WITH_LOCK(&job->lock);

    if (job->shows_progress && clock_now_ns() >= job->due_ns) {
        job->due_ns = clock_now_ns() + PROGRESS_NS;
        report_erase_progress();
        if (totals->planned)
            fprintf(stderr, "%" PRIu64 " of %" PRIu64 " restored, %s", totals->restored,
                    totals->planned, text_of_size(totals->bytes).text);
        else
            fprintf(stderr, "%" PRIu64 " compared", totals->compared);
    }
    return is_interrupted ? -EINTR : 0;
}

static void note(struct restore *restore, enum restore_note note, const char *path, int error,
                 const char *why)
{
    static const char *const words[] = {[RESTORE_FAILED] = "not restored",
                                        [RESTORE_DIFFERS] = "differs",
                                        [RESTORE_NARROWED] = "kept private"};
    struct restoring *job = (struct restoring *)restore;
    WITH_LOCK(&job->lock);

    if (note == RESTORE_DIFFERS &&
        (restore->overwrites || (job->can_ask && restore->totals.differing > SHOWN_MAX)))
        return;
    report_erase_progress();
    wording_print(stderr, words[note], ": ", job->top);
    wording_print(stderr, "", "", path);
    if (note == RESTORE_FAILED) {
        job->kind = job->kind ?: located_fault_kind(error);
        fprintf(stderr, ": %s%s%s", strerror(error), why ? ": " : "", why ?: "");
    } else if (note == RESTORE_NARROWED) {
        fputs(": it has or had block rules; share it again with 'rtnfs acl' or chmod", stderr);
    } else if (why) {
        fprintf(stderr, ": %s", why);
    }
    fputc('\n', stderr);
}

static int consent(struct restore *restore)
{
    const struct restoring *job = (struct restoring *)restore;
    const uint64_t count = restore->totals.differing;
    char line[64];
    char word[sizeof line] = "";

    if (!job->can_ask)
        return 0;
    catch_signals(SIG_DFL);
    if (count > SHOWN_MAX)
        fprintf(stderr, "and %" PRIu64 " more\n", count - SHOWN_MAX);
    fprintf(stderr, "Overwrite %s? [y/N] ", count == 1 ? "it" : "them");
    if (fgets(line, sizeof line, stdin))
        (void)sscanf(line, "%63s", word);
    else
        fputc('\n', stderr);
    restore->overwrites = strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0;
    catch_signals(on_signal);
    return is_interrupted ? -EINTR : 0;
}

static int seal(struct restore *restore, int fd)
{
    char path[sizeof "/proc/self/fd/" + 10];
    char *words[] = {(char[]){"acl"}, (char[]){"set"}, path, (char[]){"--sealed"}, NULL};
    struct fault fault = {0};

    TRY(text_format(path, sizeof path, "/proc/self/fd/%d", fd));
    WITH_LOCK(&((struct restoring *)restore)->lock);

    return command_acl(COUNT_OF(words) - 1, words, &fault) < 0 ? -EACCES : 0;
}

static int open_snapshot(const struct located *located, const char *name, struct fault *fault)
{
    SCOPED(place_close) struct file_place place = PLACE_NONE;
    struct snapshot snapshot;
    struct stat status;

    TRY(keeper_find(&located->mounted.keeper, name, &snapshot, fault));
    if (snapshot.is_foreign)
        return FAIL(fault, FAULT_OTHER,
                    "the volume has been rolled back to before the keys of snapshot '%s'; choose "
                    "an earlier one",
                    name);
    TRY(located_check_folder(located, fault));
    const int top = located_open_snapshot(located, &snapshot);
    const int result = top < 0 ? top
                               : place_open(top, located->inside, &place)
                                     ?: target_stat(place_target(&place), &status);

    if (result == 0)
        return top;
    close_scoped(&top);
    if (result == -ENOENT || result == -ENOTDIR)
        return FAIL(fault, FAULT_OTHER,
                    "snapshot '%s' has no '%.500s'%s; 'rtnfs versions' says which have", name,
                    located->path, result == -ENOTDIR ? ", unless by a symbolic link" : "");
    return FAIL(fault, located_fault_kind(-result),
                "cannot reach '%.500s' in snapshot '%s': %s; %s", located->path, name,
                strerror(-result),
                result == -EACCES ? "ask its owner" : "see 'rtnfs status', or try another");
}

/* It starts at the top of the volume, where missing directories on the way can be made. */
static int aim_in_place(struct restoring *job, const struct located *located, int snapshot)
{
    const char *rest = strchrnul(located->inside, '/');

    TRY(text_format(job->top, sizeof job->top, "%.*s", (int)(rest - located->path), located->path));
    const char *first = job->top + (located->inside - located->path);

    job->mount = located->mounted.mount;
    job->is_in_place = true;
    job->restore.only = rest + (*rest == '/');
    TRY(place_open(snapshot, first, &job->from));
    return place_open(located->root, first, &job->to);
}

/* Links are followed only on the way to it, and not inside a mount. */
static int resolve(const char *to, char out[PATH_MAX], struct fault *fault)
{
    const char *name = strrchr(to, '/') ? strrchr(to, '/') + 1 : to;
    const bool is_name = *name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
    AUTO_FREE char *copy = strdup(to);
    struct mount_entry entry;

    TRY(copy ? mount_table_look_up(is_name ? dirname(copy) : to, &entry, fault) : -ENOMEM);
    return text_format(out, PATH_MAX, "%s%s%s", entry.path, is_name && entry.path[1] ? "/" : "",
                       is_name ? name : "");
}

static int aim_elsewhere(struct restoring *job, const struct located *located, int snapshot,
                         const char *to, struct fault *fault)
{
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    struct stat then, now;

    TRY(resolve(to, job->top, fault));
    TRY(place_open(snapshot, located->inside, &job->from));
    TRY(target_stat(place_target(&job->from), &then));
    const int opened = place_open(root, job->top, &job->to);

    if (opened < 0)
        return FAIL(fault, located_fault_kind(-opened),
                    "cannot reach the folder for '%.500s': %s; make it first, and name it by no "
                    "symbolic link in a volume",
                    to, strerror(-opened));
    const bool is_folder = target_stat(place_target(&job->to), &now) == 0 && S_ISDIR(now.st_mode);

    /* A folder such as /tmp is not to become the copy, and take its mode. */
    if (is_folder && (!S_ISDIR(then.st_mode) || (now.st_mode & ~then.st_mode & S_ISVTX)))
        return FAIL(fault, FAULT_USAGE, "'%.500s' is a folder; give --to the copy's own name", to);
    TRY(is_folder ? 0 : target_stat((struct target){.fd = job->to.directory}, &now));
    job->restore.is_abroad = now.st_dev != located->mounted.mount.device;
    if (mount_table_find_holder(to, now.st_dev, &job->mount, &(struct fault){0}) < 0)
        job->mount.is_rtnfs = false;
    return 0;
}

static int sync_all(const struct restoring *job, struct fault *fault)
{
    if (job->mount.is_rtnfs)
        return unmount_sync(&job->mount, fault);
    const int top =
        openat(job->to.directory, job->to.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    AUTO_CLOSE int fd = top >= 0 ? top : openat(job->to.directory, ".", O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        sync();
    else if (syncfs(fd))
        return FAIL(fault, FAULT_OTHER, "cannot write '%.500s' out: %s; check its disk", job->top,
                    strerror(errno));
    return 0;
}

static int conclude(const struct restoring *job, int result, struct fault *fault)
{
    const struct restore_totals *totals = &job->restore.totals;

    report_erase_progress();
    TRY(totals->planned || result == 0 ? sync_all(job, fault) : 0);
    printf("%" PRIu64 " restored (%s), %" PRIu64 " unchanged\n", totals->restored,
           text_of_size(totals->bytes).text, totals->unchanged);
    (void)fflush(stdout);
    if (job->is_in_place && totals->taken_over)
        log_warning("you now own %" PRIu64 " restored file%s of other people's, who may have lost "
                    "the right to write there; chmod or 'rtnfs acl' gives that back",
                    totals->taken_over, totals->taken_over == 1 ? "" : "s");
    if (result < 0)
        return FAIL(fault, located_fault_kind(-result),
                    "the restore has stopped: %s; no file is half replaced, so run it again",
                    result == -EINTR ? "it was interrupted" : strerror(-result));
    if (totals->failed)
        return FAIL(fault, job->kind,
                    "%" PRIu64 " could not be restored; see above, and run it again",
                    totals->failed);
    if (totals->differing && !job->restore.overwrites)
        return FAIL(fault, FAULT_OTHER,
                    "what differs from the snapshot was left as it is; add --overwrite to replace "
                    "it, or --to for a copy elsewhere");
    return 0;
}

int command_restore_files(int argc, char **argv, struct fault *fault)
{
    SCOPED(located_close) struct located located = LOCATED_NONE;
    SCOPED(job_close)
    struct restoring job = {
        {.only = "", .proceed = proceed, .note = note, .consent = consent, .seal = seal},
        PLACE_NONE,
        PLACE_NONE,
        .can_ask = isatty(STDIN_FILENO),
        .shows_progress = isatty(STDERR_FILENO),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    const char *path;
    const char *name = NULL;
    const char *to = NULL;
    const struct option_spec specs[] = {
        {"from", 0, "NAME", "the snapshot", .text = &name},
        {"to", 0, "PATH", "give the copy this name, and leave PATH alone", .text = &to},
        {"overwrite", .flag = &job.restore.overwrites,
         .help = "replace what differs, and do not ask"},
        {0},
    };
    const struct usage usage = {
        .command = "restore",
        .arguments = "PATH",
        .summary = "Brings a file or folder back from a snapshot.",
        .options = specs,
        .details = "It asks before it overwrites anything, and what has been added since stays.",
    };

    TRY(options_parse(&usage, argc, argv, &path, fault));
    if (!name)
        return FAIL(fault, FAULT_USAGE,
                    "no snapshot is named; add --from NAME, which 'rtnfs versions' gives");
    TRY(located_find(path, &located, fault));
    AUTO_CLOSE int snapshot = open_snapshot(&located, name, fault);

    TRY(snapshot);
    TRY(to ? aim_elsewhere(&job, &located, snapshot, to, fault)
           : aim_in_place(&job, &located, snapshot));
    job.restore.from = job.from.directory;
    job.restore.from_name = job.from.name;
    job.restore.to = job.to.directory;
    job.restore.to_name = job.to.name;
    catch_signals(on_signal);
    return conclude(&job, restore_run(&job.restore), fault);
}

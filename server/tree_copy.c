#include "server/tree_copy.h"

#include "common/descent.h"
#include "common/text.h"
#include "server/clone.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <uthash.h>
#include <utlist.h>

/* Stands for a failure of the original's disk that costs a whole file or directory. */
#define UNREADABLE (-ENOMEDIUM)

struct staged_file {
    char name[2 * 16 + 2]; /* in the stage: its original's device and inode */
    struct timespec ctime;
    bool is_stable; /* it was last changed before a pause, so any later change shows */
    nlink_t names;  /* how many it has been given; after the first, it is final */
    struct clone_loss loss;
    UT_hash_handle hh;
};

struct level {
    const char *name;
    struct dir_names names;
    struct level *next;
};

struct pass {
    struct tree_copy *copy;
    struct copy_source source;
    bool is_final;
    struct descent from, to;
    struct level *levels;
    const char *name; /* the one in hand */
};

int tree_copy_open(struct tree_copy *copy, const char *path, loss_listener *on_loss,
                   struct fault *fault)
{
    int result = copy->to = directory_claim(path);

    copy->on_loss = on_loss;
    if (result >= 0 && mkdirat(copy->to, TREE_COPY_STAGE, 0700))
        result = -errno;
    if (result >= 0)
        result = copy->stage = directory_open_at(copy->to, TREE_COPY_STAGE);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot copy into %.400s: %s; name a new or empty folder",
                    path, strerror(-result));
    return 0;
}

void tree_copy_close(struct tree_copy *copy)
{
    struct staged_file *file = copy->staged;

    HASH_CLEAR(hh, copy->staged);
    while (file) {
        struct staged_file *next = file->hh.next;

        free(file);
        file = next;
    }
    close_scoped(&copy->stage);
    close_scoped(&copy->to);
}

/* File times come from the coarse clock, or from a finer one that is never behind it. */
void tree_copy_note_pause(struct tree_copy *copy)
{
    clock_gettime(CLOCK_REALTIME_COARSE, &copy->paused_at);
}

/* A time with no fraction may come from a file system that keeps only seconds. */
static bool is_before(struct timespec time, struct timespec limit)
{
    return time.tv_sec < limit.tv_sec ||
           (time.tv_sec == limit.tv_sec && time.tv_nsec && time.tv_nsec < limit.tv_nsec);
}

static int from_original(int result)
{
    return is_disk_failure(result) ? UNREADABLE : result;
}

static void write_name(FILE *path, const char *name, const char *after)
{
    char escaped[4 * NAME_MAX + 1];

    text_escape(name, escaped, sizeof escaped);
    (void)fprintf(path, "%s%s", escaped, after);
}

/* Of the name in hand, for the caller to free. NULL if memory runs out. */
static char *path_of(const struct pass *pass)
{
    char *text = NULL;
    size_t size;
    FILE *path = open_memstream(&text, &size);
    const struct level *level;
    size_t depth;

    if (!path)
        return NULL;
    LL_COUNT(pass->levels, level, depth);
    while (depth--) {
        level = pass->levels;
        for (size_t up = 0; up < depth; up++)
            level = level->next;
        write_name(path, level->name, "/");
    }
    write_name(path, pass->name, "");
    (void)fclose(path);
    return text;
}

static void list_loss(const struct pass *pass, const char *what)
{
    AUTO_FREE char *path = path_of(pass);

    pass->copy->losses++;
    pass->copy->on_loss(path ? path : "?", what);
}

static void list_clone_loss(const struct pass *pass, struct clone_loss loss)
{
    char what[64];

    (void)snprintf(what, sizeof what, "%" PRIu64 " bytes, for which the copy has zeros",
                   loss.bytes);
    if (loss.bytes)
        list_loss(pass, what);
    if (loss.xattrs)
        list_loss(pass, "its xattrs");
}

static int find_or_add(struct tree_copy *copy, const struct stat *status, struct staged_file **out)
{
    char name[sizeof(*out)->name];

    TRY(text_format(name, sizeof name, "%" PRIx64 ".%" PRIx64, (uint64_t)status->st_dev,
                    (uint64_t)status->st_ino));
    HASH_FIND_STR(copy->staged, name, *out);
    if (*out)
        return 0;
    AUTO_FREE struct staged_file *file = calloc(1, sizeof *file);
    if (!file)
        return -ENOMEM;
    memcpy(file->name, name, strlen(name));
    HASH_ADD_STR(copy->staged, name, file);
    if (!file->hh.tbl)
        return -ENOMEM;
    *out = TAKE(file);
    return 0;
}

static int stage_file(struct tree_copy *copy, int directory, const char *name,
                      const struct stat *status, struct staged_file *file)
{
    struct stat opened;

    if (file->names || (file->is_stable && file->ctime.tv_sec == status->st_ctim.tv_sec &&
                        file->ctime.tv_nsec == status->st_ctim.tv_nsec))
        return 0;
    file->is_stable = false;
    AUTO_CLOSE int from = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (from < 0 || fstat(from, &opened))
        return from_original(-errno);
    if (opened.st_ino != status->st_ino || !S_ISREG(opened.st_mode))
        return -ESTALE;
    unlinkat(copy->stage, file->name, 0);
    AUTO_CLOSE int to =
        openat(copy->stage, file->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to < 0)
        return -errno;
    file->loss = (struct clone_loss){0};
    TRY(clone_contents(from, to, &opened, &copy->copied_bytes, &file->loss));
    TRY(clone_attributes(from, to, &opened, &file->loss));
    copy->copied_files++;
    file->ctime = opened.st_ctim;
    file->is_stable = is_before(opened.st_ctim, copy->paused_at);
    return 0;
}

/* `to` is -1 for staging alone. */
static int take_file(const struct pass *pass, int from, int to, const struct stat *status)
{
    struct tree_copy *copy = pass->copy;
    const char *name = pass->name;
    struct staged_file *file;

    if (to < 0 && !is_before(status->st_ctim, copy->paused_at))
        return 0;
    TRY(find_or_add(copy, status, &file));
    TRY(stage_file(copy, from, name, status, file));
    if (to < 0)
        return 0;
    list_clone_loss(pass, file->loss);
    if (++file->names < status->st_nlink)
        return linkat(copy->stage, file->name, to, name, 0) ? -errno : 0;
    file->names = 0;
    file->is_stable = false;
    return renameat(copy->stage, file->name, to, name) ? -errno : 0;
}

static void drop_level(struct pass *pass)
{
    struct level *level = pass->levels;

    pass->levels = level->next;
    dir_names_clear(&level->names);
    free(level);
}

static void pass_close(struct pass *pass)
{
    while (pass->levels)
        drop_level(pass);
    descent_close(&pass->from);
    descent_close(&pass->to);
}

static int enter(struct pass *pass, int from)
{
    AUTO_FREE struct level *fresh = calloc(1, sizeof *fresh);

    if (!fresh)
        return -ENOMEM;
    TRY(descent_enter(&pass->from, from));
    const int result = from_original(dir_names_read(from, &fresh->names));
    if (result == UNREADABLE && pass->is_final)
        list_loss(pass, "some of the names in it");
    struct level *level = TAKE(fresh);
    level->name = pass->name;
    LL_PREPEND(pass->levels, level);
    TRY(result == UNREADABLE ? 0 : result);
    if (!pass->is_final)
        return 0;
    const int parent = pass->to.depth ? descent_fd(&pass->to) : pass->copy->to;
    AUTO_CLOSE int to =
        mkdirat(parent, pass->name, 0700) ? -errno : directory_open_at(parent, pass->name);
    TRY(to);
    return descent_enter(&pass->to, to);
}

static int leave(struct pass *pass)
{
    struct clone_loss loss = {0};
    struct stat status;

    pass->name = pass->levels->name;
    drop_level(pass);
    if (pass->is_final) {
        if (fstat(descent_fd(&pass->from), &status))
            return -errno;
        TRY(clone_attributes(descent_fd(&pass->from), descent_fd(&pass->to), &status, &loss));
        list_clone_loss(pass, loss);
        TRY(descent_leave(&pass->to));
    }
    return descent_leave(&pass->from);
}

/* A server stores nothing but files and directories, apart from sockets that it makes anew. */
static int step(struct pass *pass)
{
    const int from = descent_fd(&pass->from);
    struct stat status;

    pass->name = dir_names_next(&pass->levels->names);
    if (!pass->name || from < 0)
        return leave(pass);
    if (pass->source.skip && pass->source.skip(pass->name))
        return 0;
    if (fstatat(from, pass->name, &status, AT_SYMLINK_NOFOLLOW))
        return errno == ENOENT ? 0 : from_original(-errno);
    if (S_ISREG(status.st_mode))
        return take_file(pass, from, pass->is_final ? descent_fd(&pass->to) : -1, &status);
    if (!S_ISDIR(status.st_mode))
        return 0;
    AUTO_CLOSE int child = directory_open_at(from, pass->name);
    TRY(from_original(child));
    return enter(pass, child);
}

static int fail_to_copy(const char *name, const char *folder, int result, struct fault *fault)
{
    if (result == UNREADABLE || is_disk_failure(result))
        return FAIL(fault, FAULT_OTHER,
                    "cannot copy %s of the server's %s: a disk is failing; see `dmesg` for which, "
                    "and delete the unfinished copy",
                    name, folder);
    return FAIL(fault, FAULT_OTHER,
                "cannot copy %s of the server's %s: %s; delete the unfinished copy, and make one "
                "on ext4 or XFS with room for it",
                name, folder, strerror(-result));
}

static int run_pass(struct tree_copy *copy, struct copy_source source, bool is_final,
                    struct fault *fault)
{
    SCOPED(pass_close) struct pass pass = {copy, source, is_final, .name = source.name};
    AUTO_CLOSE int top = open(source.name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (top < 0 && errno == ENOENT)
        return 0;
    int result = top < 0 ? -errno : enter(&pass, top);
    while (result == 0 && pass.levels) {
        result = step(&pass);
        if (is_final && result == UNREADABLE)
            list_loss(&pass, "all of it");
        if (result == UNREADABLE ||
            (!is_final && (result == -ENOENT || result == -ESTALE || result == -ENOTDIR)))
            result = 0;
    }
    return result < 0 ? fail_to_copy(pass.name, source.name, result, fault) : 0;
}

int tree_copy_stage(struct tree_copy *copy, struct copy_source source, struct fault *fault)
{
    return run_pass(copy, source, false, fault);
}

int tree_copy_folder(struct tree_copy *copy, struct copy_source source, struct fault *fault)
{
    return run_pass(copy, source, true, fault);
}

int tree_copy_file(struct tree_copy *copy, const char *folder, const char *name,
                   struct fault *fault)
{
    const struct pass pass = {copy, .is_final = true, .name = name};
    AUTO_CLOSE int from = directory_open_at(AT_FDCWD, folder);
    struct stat status;
    int result = from < 0 || fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW)
                     ? -errno
                     : take_file(&pass, from, copy->to, &status);

    return result < 0 ? fail_to_copy(name, "folder", result, fault) : 0;
}

int tree_copy_finish(struct tree_copy *copy, struct fault *fault)
{
    for (const struct staged_file *file = copy->staged; file; file = file->hh.next)
        unlinkat(copy->stage, file->name, 0);
    if (unlinkat(copy->to, TREE_COPY_STAGE, AT_REMOVEDIR) || syncfs(copy->to))
        return fail_to_copy("all", "folder", -errno, fault);
    return 0;
}

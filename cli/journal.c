#include "cli/journal.h"

#include "common/files.h"
#include "common/log.h"
#include "common/text.h"
#include "format/digest.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

enum {
    FILE_BYTES_MAX = 1024 * 1024, /* and as much again in the one older file */
    NAME_DIGEST_BYTES = 8,
};

static struct {
    char path[PATH_MAX];
    int waiting_file; /* from journal_open to journal_start */
    pthread_mutex_t lock;
    char last_error[1024]; /* lock */
} journal = {.waiting_file = -1, .lock = PTHREAD_MUTEX_INITIALIZER};

static int open_file(void)
{
    int file = open(journal.path, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

    return file < 0 ? -errno : file;
}

static int create_file(const char *mount_point, char directory[PATH_MAX])
{
    uint8_t digest[DIGEST_BYTES];
    char name[2 * NAME_DIGEST_BYTES + 1];

    TRY(state_folder(directory));
    TRY(directory_make_all(directory, 0700));
    TRY(digest_of(span_of_text(mount_point), digest));
    text_hex(digest, NAME_DIGEST_BYTES, name);
    TRY(text_format(journal.path, sizeof journal.path, "%s/mount-%s.log", directory, name));
    return open_file();
}

int journal_open(const char *mount_point, struct fault *fault)
{
    char directory[PATH_MAX] = STATE_FOLDER_USUAL;

    journal.waiting_file = create_file(mount_point, directory);
    if (journal.waiting_file < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot keep a log in '%.500s': %s; set XDG_STATE_HOME to a folder of yours",
                    directory, strerror(-journal.waiting_file));
    return 0;
}

static void become_standard_error(int file)
{
    if (file < 0)
        return;
    dup2(file, STDERR_FILENO);
    close(file);
}

static void rotate_if_full(void)
{
    char older[PATH_MAX + 2];
    struct stat file;

    if (fstat(STDERR_FILENO, &file) || file.st_size < FILE_BYTES_MAX)
        return;
    (void)snprintf(older, sizeof older, "%s.1", journal.path);
    if (rename(journal.path, older) == 0 || ftruncate(STDERR_FILENO, 0) == 0)
        become_standard_error(open_file());
}

static void write_line(enum log_level level, const char *line)
{
    static const char *const levels[] = {
        [LOG_LEVEL_ERROR] = "error: ", [LOG_LEVEL_WARNING] = "warning: ", [LOG_LEVEL_INFO] = ""};
    char start[32] = "rtnfs:";
    time_t now = time(NULL);
    struct tm utc;

    {
        WITH_LOCK(&journal.lock);

        if (level == LOG_LEVEL_ERROR)
            (void)snprintf(journal.last_error, sizeof journal.last_error, "%s", line);
    }
    /* Under another lock than last_error, so that a stalled write cannot hold status up. */
    flockfile(stderr);
    if (journal.path[0]) {
        rotate_if_full();
        (void)strftime(start, sizeof start, "%FT%TZ", gmtime_r(&now, &utc));
    }
    (void)fprintf(stderr, "%s %s%s\n", start, levels[level], line);
    funlockfile(stderr);
}

void journal_start(void)
{
    become_standard_error(journal.waiting_file);
    log_set_sink(write_line);
}

const char *journal_path(void)
{
    return journal.path;
}

void journal_last_error(char *out, size_t capacity)
{
    WITH_LOCK(&journal.lock);

    (void)snprintf(out, capacity, "%s", journal.last_error);
}

void journal_forget_error(void)
{
    WITH_LOCK(&journal.lock);

    explicit_bzero(journal.last_error, sizeof journal.last_error);
}

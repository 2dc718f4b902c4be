#include "client-module/daemon/logging.h"

#include "common/files.h"
#include "common/log.h"
#include "common/text.h"
#include "format/digest.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <syslog.h>
#include <time.h>

enum {
    FILE_BYTES_MAX = 1024 * 1024, /* and as much again in the one older file */
    NAME_DIGEST_BYTES = 8,
    SYSLOG_BYTES_MAX = 8192,
};

static const struct {
    const char *label;
    int priority;
} levels[] = {
    [LOG_LEVEL_ERROR] = {"error: ", LOG_ERR},
    [LOG_LEVEL_WARNING] = {"warning: ", LOG_WARNING},
    [LOG_LEVEL_INFO] = {"", LOG_INFO},
};

static struct {
    char path[PATH_MAX];
    int file;                   /* at the path, or -1; under flockfile(stderr) once started */
    bool is_detached;           /* then standard error is the file too */
    const char *syslog_subject; /* NULL for no syslog */
    bool is_systemd_stream;
    bool is_shared_stream; /* others may read standard error */
    pthread_mutex_t lock;
    char last_error[1024]; /* lock */
} journal = {.file = -1, .lock = PTHREAD_MUTEX_INITIALIZER};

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

static int open_private_log(const char *mount_point, struct fault *fault)
{
    char directory[PATH_MAX] = STATE_FOLDER_USUAL;
    int file = create_file(mount_point, directory);

    if (file < 0) {
        journal.path[0] = '\0';
        return FAIL(fault, FAULT_OTHER,
                    "cannot keep a log in '%.500s': %s; set XDG_STATE_HOME to a folder of yours",
                    directory, strerror(-file));
    }
    journal.file = file;
    return 0;
}

int logging_open(const char *mount_point, struct fault *fault)
{
    journal.is_detached = true;
    return open_private_log(mount_point, fault);
}

static void rotate_if_full(void)
{
    AUTO_CLOSE int fresh = -1;
    char older[PATH_MAX + 2];
    struct stat file;

    if (fstat(journal.file, &file) || file.st_size < FILE_BYTES_MAX)
        return;
    (void)snprintf(older, sizeof older, "%s.1", journal.path);
    if (rename(journal.path, older) == 0 || ftruncate(journal.file, 0) == 0)
        fresh = open_file();
    if (fresh < 0)
        return;
    dup3(fresh, journal.file, O_CLOEXEC);
    if (journal.is_detached)
        dup2(fresh, STDERR_FILENO);
}

void logging_add_syslog(const char *mount_point)
{
    journal.syslog_subject = mount_point;
}

/*
 * RFC 3164, as syslog(3) sends it. That function would wait for a syslog daemon that has stalled,
 * perhaps on this very mount, and callers hold locks. A line that is dropped is still in the file.
 */
static void send_to_syslog(enum log_level level, const char *line)
{
    static const struct sockaddr_un address = {AF_UNIX, _PATH_LOG};
    AUTO_CLOSE int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const int facility = geteuid() == 0 ? LOG_DAEMON : LOG_USER;
    char message[SYSLOG_BYTES_MAX];
    char subject[1024];
    char stamp[32];
    time_t now = time(NULL);
    struct tm local;

    if (sender < 0 || !localtime_r(&now, &local) ||
        !strftime(stamp, sizeof stamp, "%b %e %T", &local))
        return;
    text_escape(journal.syslog_subject, subject, sizeof subject);
    (void)snprintf(message, sizeof message, "<%d>%s rtnfs[%d]: %s: %s%s",
                   facility | levels[level].priority, stamp, getpid(), subject, levels[level].label,
                   line);
    sendto(sender, message, strlen(message), MSG_NOSIGNAL, &address, sizeof address);
}

/* systemd.exec(5): if so, a line may start with its level. */
static bool is_systemd_stream(int fd)
{
    const char *announced = getenv("JOURNAL_STREAM");
    struct stat stream;
    char own[64];

    return announced && fstat(fd, &stream) == 0 &&
           text_format(own, sizeof own, "%ju:%ju", (uintmax_t)stream.st_dev,
                       (uintmax_t)stream.st_ino) == 0 &&
           strcmp(own, announced) == 0;
}

static void send_to_standard_error(enum log_level level, const char *line)
{
    char start[8] = "";

    if (journal.is_systemd_stream)
        (void)snprintf(start, sizeof start, "<%d>", levels[level].priority);
    (void)fprintf(stderr, "%srtnfs: %s%s\n", start, levels[level].label, line);
}

static void send_to_file(enum log_level level, const char *line)
{
    char stamp[32] = "";
    time_t now = time(NULL);
    struct tm utc;

    (void)strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &utc));
    /* Under another lock than last_error, so that a stalled write cannot hold status up. */
    flockfile(stderr);
    rotate_if_full();
    (void)dprintf(journal.file, "%s %s%s\n", stamp, levels[level].label, line);
    funlockfile(stderr);
}

static void keep_privately(enum log_level level, const char *line)
{
    if (level == LOG_LEVEL_ERROR) {
        WITH_LOCK(&journal.lock);

        (void)snprintf(journal.last_error, sizeof journal.last_error, "%s", line);
    }
    if (journal.file >= 0)
        send_to_file(level, line);
    else if (!journal.is_shared_stream)
        send_to_standard_error(level, line);
}

/* The journal's stream is a socket, which shows even if a wrapper has cleared the environment. */
static bool is_socket(int fd)
{
    struct stat stream;

    return fstat(fd, &stream) == 0 && S_ISSOCK(stream.st_mode);
}

void logging_start(const char *mount_point)
{
    struct fault fault;

    if (journal.is_detached)
        dup2(journal.file, STDERR_FILENO);
    journal.is_systemd_stream = is_systemd_stream(STDERR_FILENO);
    journal.is_shared_stream = journal.is_systemd_stream || is_socket(STDERR_FILENO);
    log_set_sink(keep_privately);
    if (journal.syslog_subject)
        log_set_shared_sink(send_to_syslog);
    if (!journal.is_shared_stream)
        return;
    log_set_shared_sink(send_to_standard_error);
    if (open_private_log(mount_point, &fault) < 0)
        log_warning("%s", fault.text);
}

const char *logging_path(void)
{
    return journal.path;
}

void logging_last_error(char *out, size_t capacity)
{
    WITH_LOCK(&journal.lock);

    (void)snprintf(out, capacity, "%s", journal.last_error);
}

void logging_forget_error(void)
{
    WITH_LOCK(&journal.lock);

    explicit_bzero(journal.last_error, sizeof journal.last_error);
}

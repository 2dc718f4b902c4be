#include "policy/daemon/audit.h"

#include "common/files.h"
#include "common/log.h"
#include "common/text.h"
#include "policy/daemon/service.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <uthash.h>

#define AUDIT_FILE POLICY_STATE "/audit.log"

enum {
    FILE_BYTES_MAX = 64 << 20,
    OLD_FILES = 8,
    DENIAL_BYTES_PER_MINUTE = 256 * 1024,
    LINE_BYTES = 512, /* a longer line counts as several */
    MINUTES_PER_DAY = 24 * 60,
};

/* One for each user who has had a line, so the table of users bounds them. */
struct allowance {
    char who[256];
    int64_t minute;
    size_t denial_bytes; /* in that minute */
    uint64_t lines;      /* on its day */
    json_int_t omitted;
    UT_hash_handle hh;
};

static void rotate(void)
{
    char older[64];
    char newer[64];

    for (int i = OLD_FILES; i > 0; i--) {
        snprintf(older, sizeof older, AUDIT_FILE ".%d", i);
        snprintf(newer, sizeof newer, AUDIT_FILE ".%d", i - 1);
        rename(i > 1 ? newer : AUDIT_FILE, older);
    }
}

/* The file is opened anew each time, so that an administrator may move it away. */
static int append(struct span line, bool durable)
{
    AUTO_CLOSE int fd = open(AUDIT_FILE, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    struct stat status;
    char last = '\n';

    if (fd < 0 || fstat(fd, &status) ||
        (status.st_size && pread(fd, &last, 1, status.st_size - 1) < 0))
        return -errno;
    /* A crash or a full disk can cut a line short, which must not spoil the next. */
    if (last != '\n')
        TRY(fd_write_all(fd, span_of_text("\n")));
    TRY(fd_write_all(fd, line));
    if (durable && fdatasync(fd))
        return -errno;
    if (status.st_size >= FILE_BYTES_MAX)
        rotate();
    return 0;
}

/* Returns the line's size. */
static int record(const char *event, const char *who, const char *action, json_t *details,
                  bool durable)
{
    AUTO(json_decref)
    json_t *line = json_pack("{soss ss* ss*}", "time", json_of_time(service_now()), "event", event,
                             "who", who, "action", action);
    AUTO_FREE char *text = NULL;

    if (json_object_update_new(line, details) || !(text = json_dumps(line, JSON_COMPACT)))
        return -ENOMEM;
    size_t size = strlen(text) + 1;
    text[size - 1] = '\n';
    int result = append(span_of(text, size), durable);
    if (result < 0)
        log_error("cannot write " AUDIT_FILE ": %s; check the server's disk", strerror(-result));
    return result < 0 ? result : (int)size;
}

void audit_clear(struct audit *audit)
{
    struct allowance *allowance = audit->allowances;

    HASH_CLEAR(hh, audit->allowances);
    while (allowance) {
        struct allowance *next = allowance->hh.next;

        free(allowance);
        allowance = next;
    }
}

int audit_own_change(const char *action, json_t *details)
{
    TRY(record("change", NULL, action, details, true));
    return 0;
}

static struct allowance *find_or_add(struct audit *audit, const char *who)
{
    AUTO_FREE struct allowance *fresh = NULL;
    struct allowance *found;

    HASH_FIND_STR(audit->allowances, who, found);
    if (found)
        return found;
    fresh = calloc(1, sizeof *fresh);
    if (!fresh || text_format(fresh->who, sizeof fresh->who, "%s", who) < 0)
        return NULL;
    HASH_ADD_STR(audit->allowances, who, fresh);
    return fresh->hh.tbl ? TAKE(fresh) : NULL;
}

/* NULL if out of memory. */
static struct allowance *allowance_of(struct audit *audit, const char *who)
{
    struct allowance *allowance = find_or_add(audit, who);
    const int64_t minute = service_now() / 60;

    if (!allowance)
        return NULL;
    if (allowance->minute != minute)
        allowance->denial_bytes = 0;
    if (allowance->minute / MINUTES_PER_DAY != minute / MINUTES_PER_DAY)
        allowance->lines = 0;
    allowance->minute = minute;
    return allowance;
}

/* Returns the line's size, or -EDQUOT. */
static int record_for(const struct audit *audit, struct allowance *allowance, const char *event,
                      const char *action, json_t *details, bool durable)
{
    AUTO(json_decref) json_t *owned = details;

    if (!allowance)
        return -ENOMEM;
    if (audit->lines_per_user && allowance->lines >= audit->lines_per_user)
        return -EDQUOT;
    if (allowance->omitted)
        json_object_set_new(owned, "omitted", json_integer(allowance->omitted));
    const int size = record(event, allowance->who, action, TAKE(owned), durable);

    TRY(size);
    allowance->omitted = 0;
    allowance->lines += (size + LINE_BYTES - 1) / LINE_BYTES;
    if (audit->lines_per_user && allowance->lines >= audit->lines_per_user)
        log_warning("%s has reached audit_lines_per_user for today; raise that if they need more",
                    allowance->who);
    return size;
}

int audit_change(struct audit *audit, const char *who, const char *action, json_t *details)
{
    TRY(record_for(audit, allowance_of(audit, who), "change", action, details, true));
    return 0;
}

void audit_deletion(struct audit *audit, const char *who, json_t *details)
{
    struct allowance *allowance = allowance_of(audit, who);

    if (record_for(audit, allowance, "change", "delete", details, true) < 0 && allowance)
        allowance->omitted++;
}

void audit_denial(struct audit *audit, const char *who, const char *action, json_t *details)
{
    AUTO(json_decref) json_t *owned = details;
    struct allowance *allowance = allowance_of(audit, who);

    if (!allowance)
        return;
    const int size = allowance->denial_bytes < DENIAL_BYTES_PER_MINUTE
                         ? record_for(audit, allowance, "denial", action, TAKE(owned), false)
                         : -EDQUOT;

    allowance->omitted += size < 0;
    allowance->denial_bytes += size < 0 ? 0 : size;
}

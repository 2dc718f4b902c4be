#include "ganesha-fsal/hook/users.h"

#include "common/files.h"
#include "common/log.h"
#include "common/text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

enum {
    FILE_MAX = 16 * 1024 * 1024
};

#define BLANKS " \t"

static struct {
    pthread_mutex_t lock;
    struct stat loaded;
    int error;          /* of the last attempt, so that it is logged once */
    struct user *users; /* sorted by principal */
    size_t count;
    size_t capacity;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

static const char *table_path(void)
{
    return getenv("RTNFS_USERS");
}

bool users_in_use(void)
{
    return table_path();
}

static int compare(const void *a, const void *b)
{
    return strcmp(((const struct user *)a)->principal, ((const struct user *)b)->principal);
}

/* Zero is left out, so that no principal is ever the server's root. */
static int parse_id(char **rest, uint32_t *out)
{
    const char *word = strtok_r(NULL, BLANKS, rest);
    uint64_t id;

    TRY(text_number(word ? word : "", 1, UINT32_MAX - 2, &id));
    *out = id;
    return 0;
}

static int append(const struct user *user)
{
    if (table.count == table.capacity) {
        struct user *grown = reallocarray(table.users, 2 * table.capacity + 16, sizeof *grown);

        if (!grown)
            return -ENOMEM;
        table.users = grown;
        table.capacity = 2 * table.capacity + 16;
    }
    table.users[table.count++] = *user;
    return 0;
}

static int parse_line(char *line)
{
    char *rest;
    const char *principal = strtok_r(line, BLANKS, &rest);
    struct user user;

    if (!principal || *principal == '#')
        return 0;
    if (text_format(user.principal, sizeof user.principal, "%s", principal) == 0 &&
        parse_id(&rest, &user.uid) == 0 && parse_id(&rest, &user.gid) == 0 &&
        !strtok_r(NULL, BLANKS, &rest))
        return append(&user);
    log_warning("%s leaves out %s; write its line as PRINCIPAL UID GID, with ids above 0",
                table_path(), principal);
    return 0;
}

static int load(void)
{
    AUTO_CLOSE int fd = open(table_path(), O_RDONLY | O_CLOEXEC);
    AUTO_FREE char *text = NULL;
    struct stat status;
    size_t size;
    char *rest;

    table.count = 0;
    if (fd < 0 || fstat(fd, &status))
        return -errno;
    if (status.st_size > FILE_MAX)
        return -EFBIG;
    text = calloc(1, status.st_size + 1);
    if (!text)
        return -ENOMEM;
    TRY(fd_read_all(fd, text, status.st_size, &size));
    rest = (char *)text_without_bom(span_of(text, size)).data;
    while (rest)
        TRY(parse_line(strsep(&rest, "\r\n")));
    if (table.count)
        qsort(table.users, table.count, sizeof *table.users, compare);
    table.loaded = status;
    return 0;
}

static bool is_current(void)
{
    struct stat now;

    return !table.error && stat(table_path(), &now) == 0 && now.st_ino == table.loaded.st_ino &&
           now.st_size == table.loaded.st_size &&
           memcmp(&now.st_ctim, &table.loaded.st_ctim, sizeof now.st_ctim) == 0;
}

/* A table that cannot be read admits nobody. */
static bool refresh(void)
{
    int previous = table.error;

    if (users_in_use() && !is_current())
        table.error = load();
    if (table.error && table.error != previous)
        log_error("cannot read %s: %s; every user is refused until it is restored", table_path(),
                  strerror(-table.error));
    return !table.error && table.count;
}

bool users_find_principal(const char *principal, struct user *out)
{
    const struct user *found = NULL;
    WITH_LOCK(&table.lock);

    if (refresh() && text_format(out->principal, sizeof out->principal, "%s", principal) == 0)
        found = bsearch(out, table.users, table.count, sizeof *table.users, compare);
    if (found)
        *out = *found;
    return found;
}

bool users_find_uid(uid_t uid, struct user *out)
{
    WITH_LOCK(&table.lock);
    size_t count = refresh() ? table.count : 0;

    for (size_t i = 0; i < count; i++) {
        if (table.users[i].uid == uid) {
            *out = table.users[i];
            return true;
        }
    }
    return false;
}

#include "server/logins.h"

#include "common/files.h"
#include "common/user_table.h"
#include "server/policy.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define LOGINS_FILE POLICY_FOLDER "/" USER_TABLE_LOGINS

enum {
    RETRY_MS = 10
};

/* Leaves out the principal's earlier line, so the file never outgrows the table of users. */
static void drop_lines(char *text, const char *principal)
{
    const size_t size = strlen(principal);

    for (char *line = text; *line;) {
        char *next = strchrnul(line, '\n');

        next += *next == '\n';
        if (strncmp(line, principal, size) == 0 && line[size] == ' ')
            memmove(line, next, strlen(next) + 1);
        else
            line = next;
    }
}

static int write_line(const char *principal, time_t first_login, struct fault *fault)
{
    AUTO_FREE char *others = NULL;
    AUTO_FREE char *text = NULL;

    if (access(LOGINS_FILE, F_OK) == 0 || errno != ENOENT) {
        TRY(folder_read(LOGINS_FILE, USER_TABLE_READ_BYTES_MAX, &others, fault));
        drop_lines(others, principal);
    }
    if (asprintf(&text, "%s %lld\n%s", principal, (long long)first_login, others ? others : "") <
        0) {
        text = NULL;
        return FAIL(fault, FAULT_OTHER, "out of memory");
    }
    int result = file_replace(LOGINS_FILE, span_of_text(text), 0644);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot write the server's " LOGINS_FILE
                    ": %s; check its disk, and repeat this",
                    strerror(-result));
    return 0;
}

/* A ticket's times are whole seconds. The KDC reads time(), which lags the fine clock by a tick. */
int logins_end(const char *principal, struct fault *fault)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    TRY(write_line(principal, now.tv_sec + 1, fault));
    while (time(NULL) == now.tv_sec || time(NULL) == now.tv_sec - 1)
        poll(NULL, 0, RETRY_MS);
    return 0;
}

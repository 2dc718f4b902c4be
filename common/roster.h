/* A server's table of users (docs/users.md), and the system accounts that it lets in. */
#pragma once

#include "common/buffer.h"
#include "common/fault.h"

#include <sys/types.h>

#define ROSTER_REMOVED "removed"
#define ROSTER_ACCOUNTS "accounts"
/* In the policy service's folder. Each line is a principal and its first_login. */
#define ROSTER_LOGINS "logins"

enum {
    ROSTER_BYTES_MAX = 16 << 20
};

struct user {
    char principal[256];
    uid_t uid;
    gid_t gid;
    int64_t first_login; /* tickets from a login before this Unix time are refused */
};

struct roster_row {
    struct user user;
    bool removed;    /* so is a principal whose line cannot be understood */
    bool shares_uid; /* with another principal, which shuts both out */
    unsigned line;
    size_t start; /* where its words lie in the text */
    size_t end;
};

/* Starts zeroed. */
struct roster {
    struct roster_row *rows; /* sorted by principal */
    size_t count;
    size_t capacity;
    char accounts_realm[256];  /* whose principals need only a system account; may be empty */
    unsigned bad_line;         /* the first, or zero */
    unsigned sharing_lines[2]; /* of two principals with one uid, or zero */
};

/* Whether a row can name it: NAME@REALM, in UTF-8 with no space, backslash or control character. */
bool roster_can_name(const char *principal);

/* Fails only for lack of memory. Needs roster_clear even then. */
MUST_CHECK int roster_parse(const char *text, struct roster *out);
/* Takes the text of ROSTER_LOGINS, where the last line for a principal counts. -EBADMSG if bad. */
MUST_CHECK int roster_add_logins(struct roster *roster, const char *text);
void roster_clear(struct roster *roster);

bool roster_row_admits(const struct roster_row *row);
/* Fails, naming lines of the file at path, if a mistake in the table shuts somebody out. */
MUST_CHECK int roster_check(const struct roster *roster, const char *path, struct fault *fault);

/* These find removed users too. The second looks at uids and gids. */
const struct roster_row *roster_find(const struct roster *roster, const char *principal);
const struct roster_row *roster_find_id(const struct roster *roster, uint32_t id);

/*
 * Gives the ids that a principal of this realm has by a person's system account, or -ENOENT. Any
 * other error means that the directory of accounts gave no answer. It may wait for the network.
 */
MUST_CHECK int roster_ask_system(const char *realm, const char *principal, struct user *out);

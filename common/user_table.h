/* A server's table of users (docs/reference/users.md), and the system accounts that it lets in. */
#pragma once

#include "common/buffer.h"
#include "common/fault.h"

#include <sys/types.h>

#define USER_TABLE_REMOVED "removed"
#define USER_TABLE_ACCOUNTS "accounts"
/* In the policy service's folder. Each line is a principal and its first_login. */
#define USER_TABLE_LOGINS "logins"

enum {
    USER_TABLE_READ_BYTES_MAX = 16 << 20
};

struct user {
    char principal[256];
    uid_t uid;
    gid_t gid;
    int64_t first_login; /* tickets from a login before this Unix time are refused */
};

struct user_table_row {
    struct user user;
    bool removed;    /* so is a principal whose line cannot be understood */
    bool shares_uid; /* with another principal, which shuts both out */
    unsigned line;
    size_t start; /* where its words lie in the text */
    size_t end;
};

/* Starts zeroed. */
struct user_table {
    struct user_table_row *rows; /* sorted by principal */
    size_t count;
    size_t capacity;
    char accounts_realm[256];  /* whose principals need only a system account; may be empty */
    unsigned bad_line;         /* the first, or zero */
    unsigned sharing_lines[2]; /* of two principals with one uid, or zero */
};

/* Whether a row can name it: NAME@REALM, in UTF-8 with no space, backslash or control character. */
bool user_table_can_name(const char *principal);

/* Fails only for lack of memory. Needs user_table_clear even then. */
MUST_CHECK int user_table_parse(const char *text, struct user_table *out);
/* Takes the text of USER_TABLE_LOGINS, where the last line for a principal counts. -EBADMSG if bad.
 */
MUST_CHECK int user_table_add_logins(struct user_table *table, const char *text);
void user_table_clear(struct user_table *table);

bool user_table_row_admits(const struct user_table_row *row);
/* Fails, naming lines of the file at path, if a mistake in the table shuts somebody out. */
MUST_CHECK int user_table_check(const struct user_table *table, const char *path,
                                struct fault *fault);

/* These find removed users too. The second looks at uids and gids. */
const struct user_table_row *user_table_find(const struct user_table *table, const char *principal);
const struct user_table_row *user_table_find_id(const struct user_table *table, uint32_t id);

/*
 * Gives the ids that a principal of this realm has by a person's system account, or -ENOENT. Any
 * other error means that the directory of accounts gave no answer. It may wait for the network.
 */
MUST_CHECK int user_table_ask_system(const char *realm, const char *principal, struct user *out);

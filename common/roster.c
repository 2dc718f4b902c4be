#include "common/roster.h"

#include "common/text.h"

#include <ctype.h>
#include <pwd.h>
#include <string.h>
#include <sys/param.h>

#define BLANKS " \t"
#define LINE_ENDS "\r\n"

enum {
    WORDS_MAX = 4,
    FIRST_PERSON_UID = 1000, /* Debian Policy 9.2.2 */
    NOBODY_UID = 65534,
    ACCOUNT_BYTES_MAX = 16384,
};

bool roster_can_name(const char *principal)
{
    const char *at = strchr(principal, '@');
    char escaped[256];

    text_escape(principal, escaped, sizeof escaped);
    return at && at[1] && !strchr(at + 1, '@') && !strchr("@#*", *principal) &&
           !strpbrk(principal, BLANKS "\\") && strcmp(escaped, principal) == 0;
}

struct line {
    unsigned number;
    char words[WORDS_MAX][256]; /* one that is too long stays empty */
    size_t count;               /* may be over WORDS_MAX */
    const char *start;          /* of the first word */
    const char *end;            /* of the last, before any comment */
};

/* Returns where the next line starts. */
static const char *split_line(const char *at, struct line *out)
{
    out->start = out->end = at += strspn(at, BLANKS);
    for (size_t size; *at != '#' && (size = strcspn(at, BLANKS LINE_ENDS)); out->count++) {
        if (out->count < WORDS_MAX && size < sizeof out->words[0])
            memcpy(out->words[out->count], at, size);
        out->end = at + size;
        at = out->end + strspn(out->end, BLANKS);
    }
    at += strcspn(at, LINE_ENDS);
    at += *at == '\r';
    return at + (*at == '\n');
}

/* Zero is left out, so that no principal is ever the server's root. */
static bool parse_id(const char *word, uint32_t *out)
{
    uint64_t id;

    if (text_number(word, 1, UINT32_MAX - 2, &id) < 0)
        return false;
    *out = id;
    return true;
}

static int append(struct roster *roster, const struct roster_row *row)
{
    if (roster->count == roster->capacity) {
        const size_t capacity = 2 * roster->capacity + 16;
        struct roster_row *grown = reallocarray(roster->rows, capacity, sizeof *grown);

        if (!grown)
            return -ENOMEM;
        roster->rows = grown;
        roster->capacity = capacity;
    }
    roster->rows[roster->count++] = *row;
    return 0;
}

/* Returns 1 if it is understood. A slip in a removed user's line must not let them back in. */
static int take_line(struct roster *roster, const char *text, const struct line *line)
{
    struct roster_row row = {
        .line = line->number, .start = line->start - text, .end = line->end - text};
    const char *first = line->words[0];

    if (line->count == 2 && strncmp(first, "*@", 2) == 0 && !*roster->accounts_realm &&
        strcmp(line->words[1], ROSTER_ACCOUNTS) == 0) {
        memcpy(roster->accounts_realm, first + 2, strlen(first + 2));
        return first[2] != '\0';
    }
    if (!roster_can_name(first))
        return 0;
    memcpy(row.user.principal, first, sizeof row.user.principal);
    const bool understood =
        parse_id(line->words[1], &row.user.uid) && parse_id(line->words[2], &row.user.gid) &&
        (line->count == 3 || (line->count == 4 && strcmp(line->words[3], ROSTER_REMOVED) == 0));
    row.removed = !understood || line->count == 4;
    TRY(append(roster, &row));
    return understood;
}

/* Of two rows for one principal, a removal comes first and counts. */
static int compare(const void *left, const void *right)
{
    const struct roster_row *a = left;
    const struct roster_row *b = right;

    return strcmp(a->user.principal, b->user.principal)
               ?: b->removed - a->removed ?: (a->start > b->start) - (a->start < b->start);
}

static int compare_uids(const void *left, const void *right)
{
    const struct roster_row *a = left;
    const struct roster_row *b = right;

    return (a->user.uid > b->user.uid) - (a->user.uid < b->user.uid) ?: compare(a, b);
}

/* Files go by uid, and nothing tells whose the uid was first. The rows are sorted by uid. */
static void mark_shared_uids(struct roster *roster)
{
    for (size_t start = 0, end = 0; start < roster->count; start = end) {
        const struct roster_row *first = &roster->rows[start];
        bool is_used = false;

        for (; end < roster->count && roster->rows[end].user.uid == first->user.uid; end++)
            is_used |= !roster->rows[end].removed;
        const struct roster_row *last = &roster->rows[end - 1];
        if (!is_used || strcmp(first->user.principal, last->user.principal) == 0)
            continue;
        for (size_t i = start; i < end; i++)
            roster->rows[i].shares_uid = true;
        roster->sharing_lines[0] = MIN(first->line, last->line);
        roster->sharing_lines[1] = MAX(first->line, last->line);
    }
}

int roster_parse(const char *text, struct roster *out)
{
    const char *at = (const char *)text_without_bom(span_of_text(text)).data;

    for (unsigned number = 1; *at; number++) {
        struct line line = {.number = number};

        at = split_line(at, &line);
        const int understood = line.count ? take_line(out, text, &line) : 1;
        TRY(understood);
        if (!understood && !out->bad_line)
            out->bad_line = number;
    }
    if (!out->count)
        return 0;
    qsort(out->rows, out->count, sizeof *out->rows, compare_uids);
    mark_shared_uids(out);
    qsort(out->rows, out->count, sizeof *out->rows, compare);
    return 0;
}

int roster_add_logins(struct roster *roster, const char *text)
{
    for (const char *at = (const char *)text_without_bom(span_of_text(text)).data; *at;) {
        struct line line = {0};
        uint64_t time;

        at = split_line(at, &line);
        if (!line.count)
            continue;
        if (line.count != 2 || text_number(line.words[1], 0, UINT32_MAX, &time) < 0)
            return -EBADMSG;
        const struct roster_row *row = roster_find(roster, line.words[0]);
        if (row)
            roster->rows[row - roster->rows].user.first_login = (int64_t)time;
    }
    return 0;
}

bool roster_row_admits(const struct roster_row *row)
{
    return !row->removed && !row->shares_uid;
}

int roster_check(const struct roster *roster, const char *path, struct fault *fault)
{
    if (roster->bad_line)
        return FAIL(fault, FAULT_OTHER,
                    "%.700s, line %u: not a user; write NAME@REALM UID GID, with ids above 0, and "
                    "after them at most the word " ROSTER_REMOVED,
                    path, roster->bad_line);
    if (roster->sharing_lines[0])
        return FAIL(fault, FAULT_OTHER,
                    "%.700s, lines %u and %u: two users have one uid, and so would own each "
                    "other's files; give one of them an unused uid",
                    path, roster->sharing_lines[0], roster->sharing_lines[1]);
    return 0;
}

void roster_clear(struct roster *roster)
{
    free(roster->rows);
    *roster = (struct roster){0};
}

static int compare_name(const void *principal, const void *row)
{
    return strcmp(principal, ((const struct roster_row *)row)->user.principal);
}

const struct roster_row *roster_find(const struct roster *roster, const char *principal)
{
    const struct roster_row *found =
        roster->count ? bsearch(principal, roster->rows, roster->count, sizeof *found, compare_name)
                      : NULL;

    while (found && found > roster->rows && compare_name(principal, found - 1) == 0)
        found--;
    return found;
}

const struct roster_row *roster_find_id(const struct roster *roster, uint32_t id)
{
    for (size_t i = 0; i < roster->count; i++)
        if (roster->rows[i].user.uid == id || roster->rows[i].user.gid == id)
            return &roster->rows[i];
    return NULL;
}

/* Of several accounts with one uid, only the one that the system names for the uid is a user. */
static bool is_alias(const struct passwd *account)
{
    AUTO_FREE char *buffer = malloc(ACCOUNT_BYTES_MAX);
    struct passwd owner;
    struct passwd *found = NULL;

    if (buffer)
        getpwuid_r(account->pw_uid, &owner, buffer, ACCOUNT_BYTES_MAX, &found);
    return !buffer || (found && strcmp(found->pw_name, account->pw_name) != 0);
}

/*
 * Active Directory gives a ticket, and sssd an account, for any mix of capitals. Only the account's
 * own spelling counts, or one person would be many principals.
 */
static int ask_for(const char *name, const char *principal, uid_t *out)
{
    const size_t size = strcspn(principal, "@");
    AUTO_FREE char *buffer = malloc(ACCOUNT_BYTES_MAX);
    struct passwd account;
    struct passwd *found = NULL;
    int error = buffer ? getpwnam_r(name, &account, buffer, ACCOUNT_BYTES_MAX, &found) : ENOMEM;

    if (!found)
        return error ? -error : -ENOENT;
    if (strncmp(found->pw_name, principal, size) != 0 ||
        (found->pw_name[size] && strcasecmp(found->pw_name + size, principal + size) != 0) ||
        found->pw_uid < FIRST_PERSON_UID || found->pw_uid == NOBODY_UID ||
        found->pw_uid > UINT32_MAX - 2 || is_alias(found))
        return -ENOENT;
    *out = found->pw_uid;
    return 0;
}

int roster_ask_system(const char *realm, const char *principal, struct user *out)
{
    const size_t at = strcspn(principal, "@");
    char name[sizeof out->principal];

    if (!roster_can_name(principal) || strchr(principal, '/') ||
        strcmp(principal + at + 1, realm) != 0)
        return -ENOENT;
    TRY(text_format(name, sizeof name, "%s", principal));
    name[at] = '\0';
    int result = ask_for(name, principal, &out->uid);
    /* A machine that has joined a domain often knows its users only with the domain's name. */
    if (result == -ENOENT) {
        name[at] = '@';
        for (char *letter = name + at; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        result = ask_for(name, principal, &out->uid);
    }
    TRY(result);
    /* Everyone has a group of their own, so that a mode's group bits open a file to nobody. */
    out->gid = out->uid;
    out->first_login = 0;
    return text_format(out->principal, sizeof out->principal, "%s", principal);
}

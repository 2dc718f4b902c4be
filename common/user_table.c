#include "common/user_table.h"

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

bool user_table_can_name(const char *principal)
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

static int append(struct user_table *table, const struct user_table_row *row)
{
    if (table->count == table->capacity) {
        const size_t capacity = 2 * table->capacity + 16;
        struct user_table_row *grown = reallocarray(table->rows, capacity, sizeof *grown);

        if (!grown)
            return -ENOMEM;
        table->rows = grown;
        table->capacity = capacity;
    }
    table->rows[table->count++] = *row;
    return 0;
}

/* Returns 1 if it is understood. A slip in a removed user's line must not let them back in. */
static int take_line(struct user_table *table, const char *text, const struct line *line)
{
    struct user_table_row row = {
        .line = line->number, .start = line->start - text, .end = line->end - text};
    const char *first = line->words[0];

    if (line->count == 2 && strncmp(first, "*@", 2) == 0 && !*table->accounts_realm &&
        strcmp(line->words[1], USER_TABLE_ACCOUNTS) == 0) {
        memcpy(table->accounts_realm, first + 2, strlen(first + 2));
        return first[2] != '\0';
    }
    if (!user_table_can_name(first))
        return 0;
    memcpy(row.user.principal, first, sizeof row.user.principal);
    const bool understood =
        parse_id(line->words[1], &row.user.uid) && parse_id(line->words[2], &row.user.gid) &&
        (line->count == 3 || (line->count == 4 && strcmp(line->words[3], USER_TABLE_REMOVED) == 0));
    row.removed = !understood || line->count == 4;
    TRY(append(table, &row));
    return understood;
}

/* Of two rows for one principal, a removal comes first and counts. */
static int compare(const void *left, const void *right)
{
    const struct user_table_row *a = left;
    const struct user_table_row *b = right;

    return strcmp(a->user.principal, b->user.principal)
               ?: b->removed - a->removed ?: (a->start > b->start) - (a->start < b->start);
}

static int compare_uids(const void *left, const void *right)
{
    const struct user_table_row *a = left;
    const struct user_table_row *b = right;

    return (a->user.uid > b->user.uid) - (a->user.uid < b->user.uid) ?: compare(a, b);
}

/* Files go by uid, and nothing tells whose the uid was first. The rows are sorted by uid. */
static void mark_shared_uids(struct user_table *table)
{
    for (size_t start = 0, end = 0; start < table->count; start = end) {
        const struct user_table_row *first = &table->rows[start];
        bool is_used = false;

        for (; end < table->count && table->rows[end].user.uid == first->user.uid; end++)
            is_used |= !table->rows[end].removed;
        const struct user_table_row *last = &table->rows[end - 1];
        if (!is_used || strcmp(first->user.principal, last->user.principal) == 0)
            continue;
        for (size_t i = start; i < end; i++)
            table->rows[i].shares_uid = true;
        table->sharing_lines[0] = MIN(first->line, last->line);
        table->sharing_lines[1] = MAX(first->line, last->line);
    }
}

int user_table_parse(const char *text, struct user_table *out)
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

int user_table_add_logins(struct user_table *table, const char *text)
{
    for (const char *at = (const char *)text_without_bom(span_of_text(text)).data; *at;) {
        struct line line = {0};
        uint64_t time;

        at = split_line(at, &line);
        if (!line.count)
            continue;
        if (line.count != 2 || text_number(line.words[1], 0, UINT32_MAX, &time) < 0)
            return -EBADMSG;
        const struct user_table_row *row = user_table_find(table, line.words[0]);
        if (row)
            table->rows[row - table->rows].user.first_login = (int64_t)time;
    }
    return 0;
}

bool user_table_row_admits(const struct user_table_row *row)
{
    return !row->removed && !row->shares_uid;
}

int user_table_check(const struct user_table *table, const char *path, struct fault *fault)
{
    if (table->bad_line)
        return FAIL(fault, FAULT_OTHER,
                    "%.700s, line %u: not a user; write NAME@REALM UID GID, with ids above 0, and "
                    "after them at most the word " USER_TABLE_REMOVED,
                    path, table->bad_line);
    if (table->sharing_lines[0])
        return FAIL(fault, FAULT_OTHER,
                    "%.700s, lines %u and %u: two users have one uid, and so would own each "
                    "other's files; give one of them an unused uid",
                    path, table->sharing_lines[0], table->sharing_lines[1]);
    return 0;
}

void user_table_clear(struct user_table *table)
{
    free(table->rows);
    *table = (struct user_table){0};
}

static int compare_name(const void *principal, const void *row)
{
    return strcmp(principal, ((const struct user_table_row *)row)->user.principal);
}

const struct user_table_row *user_table_find(const struct user_table *table, const char *principal)
{
    const struct user_table_row *found =
        table->count ? bsearch(principal, table->rows, table->count, sizeof *found, compare_name)
                     : NULL;

    while (found && found > table->rows && compare_name(principal, found - 1) == 0)
        found--;
    return found;
}

const struct user_table_row *user_table_find_id(const struct user_table *table, uint32_t id)
{
    for (size_t i = 0; i < table->count; i++)
        if (table->rows[i].user.uid == id || table->rows[i].user.gid == id)
            return &table->rows[i];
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

int user_table_ask_system(const char *realm, const char *principal, struct user *out)
{
    const size_t at = strcspn(principal, "@");
    char name[sizeof out->principal];

    if (!user_table_can_name(principal) || strchr(principal, '/') ||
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

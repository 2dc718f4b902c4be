#include "cli/keys/newcomer.h"

#include "cli/acl/words.h"
#include "common/text.h"
#include "keymgmt/roles.h"

#include <string.h>
#include <time.h>
#include <unistr.h>

static int choose(bool yes, bool no, const char *both, enum choice *out, struct fault *fault)
{
    *out = yes ? CHOICE_YES : no ? CHOICE_NO : CHOICE_UNSAID;
    return yes && no ? FAIL(fault, FAULT_USAGE, "both %s are given; choose one", both) : 0;
}

int terms_parse(const struct term_words *words, struct terms *out, struct fault *fault)
{
    int64_t until;

    out->has_role = words->role;
    if (words->role && role_parse(words->role, &out->role) < 0)
        return FAIL(fault, FAULT_USAGE, "unknown role '%.200s'; give " ROLE_NAMES, words->role);
    if (words->until && strcmp(words->until, "never") == 0) {
        out->until = NO_END;
    } else if (words->until) {
        TRY(words_time(words->until, time(NULL), &until, fault));
        out->until = until;
    }
    TRY(choose(words->admin, words->no_admin, "--admin and --no-admin", &out->admin, fault));
    return choose(words->may_invite, words->no_invite, "--may-invite and --no-invite",
                  &out->may_invite, fault);
}

static int check_name(const char *name, bool may_have_realm, struct fault *fault)
{
    char escaped[256];
    size_t length = strlen(name);

    /* Without quoting it, since it may be the key that belongs after --recipient. */
    if (strcasestr(name, "AGE-SECRET-KEY-"))
        return FAIL(fault, FAULT_USAGE, "the name is a private key; give a user name");
    text_escape(name, escaped, sizeof escaped);
    if (length == 0 || length >= sizeof escaped || u8_check((const uint8_t *)name, length) ||
        (strcmp(name, escaped) != 0 && !strchr(name, '\\')) || strpbrk(name, "\t\r\n") ||
        strchr(" @", name[0]) || strchr(" @", name[length - 1]))
        return FAIL(fault, FAULT_USAGE,
                    "'%.300s' is not a user name; give 1 to 255 bytes of printable text, with no "
                    "space or @ at either end",
                    name);
    if (!may_have_realm && strchr(name, '@'))
        return FAIL(fault, FAULT_USAGE,
                    "the name '%s' has a realm; leave that out, or give it with --user", name);
    return 0;
}

int newcomer_parse(struct newcomer *newcomer, const char *name, struct fault *fault)
{
    newcomer->change.name = name;
    TRY(check_name(name, false, fault));
    if (newcomer->user)
        TRY(check_name(newcomer->user, true, fault));
    return terms_parse(&newcomer->words, &newcomer->change.terms, fault);
}

/* A user with no realm is of the caller's. */
int newcomer_qualify(struct newcomer *newcomer, const struct session *session, struct fault *fault)
{
    const char *user = newcomer->user ?: newcomer->change.name;

    newcomer->change.principal = newcomer->principal;
    newcomer->change.maker =
        session->own.kind == SLOT_RECOVERY ? session_principal(session) : session->own.principal;
    if (record_qualify(&session->record, user, session_principal(session),
                       nfs_client_principal(session->share.client), newcomer->principal) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "the user name is too long; with its realm it may have 255 bytes");
    return 0;
}

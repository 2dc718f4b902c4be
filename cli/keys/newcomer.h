/* The words with which `key add`, `key role` and `invite` name a person and their terms. */
#pragma once

#include "cli/keys/session.h"
#include "keymgmt/roles.h"

/* As given. Starts zeroed. */
struct term_words {
    const char *role;
    const char *until;
    bool admin;
    bool no_admin;
    bool may_invite;
    bool no_invite;
};

struct newcomer {
    struct term_words words;
    const char *user;
    char principal[256];
    struct key_change change;
};

#define UNTIL_OPTION(words)                                                                        \
    {                                                                                              \
        "until", .value = "TIME", .text = &(words).until,                                          \
                 .help = "when their time ends, such as 8h, 2031-05-30T17:00Z or never"            \
    }
#define MAY_INVITE_OPTION(words)                                                                   \
    {                                                                                              \
        "may-invite", .flag = &(words).may_invite, .help = "let them admit guests"                 \
    }
#define NEWCOMER_OPTIONS(newcomer)                                                                 \
    {"role", .value = "ROLE", .text = &(newcomer).words.role, .help = ROLE_NAMES},                 \
        UNTIL_OPTION((newcomer).words), MAY_INVITE_OPTION((newcomer).words),                       \
        {"user", .value = "USER", .text = &(newcomer).user,                                        \
         .help = "whose slot it is, if not NAME's"},                                               \
    {                                                                                              \
        "give-back", .flag = &(newcomer).change.gives_back,                                        \
                     .help = "return the files that were adopted when they left"                   \
    }

/* Leaves out->role as it is, unless one is given. */
MUST_CHECK int terms_parse(const struct term_words *words, struct terms *out, struct fault *fault);

/* Before the session is open: checks the words, and fills in the change's name and terms. */
MUST_CHECK int newcomer_parse(struct newcomer *newcomer, const char *name, struct fault *fault);
/* Once it is: fills in the change's principal and maker. */
MUST_CHECK int newcomer_qualify(struct newcomer *newcomer, const struct session *session,
                                struct fault *fault);

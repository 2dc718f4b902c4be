/* Getting a credential from a person: from a file, a command, systemd or the terminal. Blocks. */
#pragma once

#include "cli/credential/strength.h"
#include "keymgmt/credential.h"

/* At most one of the first four is set. With none, the terminal is asked. Otherwise standard input
 * is never read. */
struct credential_source {
    const char *file;       /* --passfile */
    const char *command;    /* --extpass, run by the shell */
    const char *identity;   /* --identity */
    const char *credential; /* --credential: one of systemd's, by name */
    /* For fstab: the share. A prompt names it, and with no terminal systemd's agents ask. */
    const char *fstab_share;
    /* For a new passphrase: names that the server knows, and would guess first. */
    const char *known[STRENGTH_KNOWN_MAX];
};

/* Rows for a command's table of options. */
#define CREDENTIAL_OPTIONS(source)                                                                 \
    {"passfile", .value = "FILE", .text = &(source)->file,                                         \
     .help = "read the passphrase or recovery key from this file"},                                \
        {"extpass", .value = "COMMAND", .text = &(source)->command,                                \
         .help = "read it, or an identity, from this shell command's output"},                     \
        {"credential", .value = "NAME", .text = &(source)->credential,                             \
         .help = "read it, or an identity, from this systemd credential"},                         \
    {                                                                                              \
        "identity", .value = "FILE", .text = &(source)->identity,                                  \
                    .help = "use this age identity file"                                           \
    }

/* Whether reading needs no prompt. */
bool credential_is_given(struct credential_source source);
/* Refuses a source with several set. */
MUST_CHECK int credential_check_source(struct credential_source source, struct fault *fault);
/*
 * With is_new, a weak passphrase is refused, and a prompt asks twice and offers to make one. *out
 * must start zeroed, and needs credential_clear even after a failure.
 */
MUST_CHECK int credential_read(struct credential_source source, bool is_new, struct credential *out,
                               struct fault *fault);

/* What the commands that change a volume's record share. */
#pragma once

#include "cli/mount_options.h"
#include "cli/options.h"
#include "keymgmt/peers.h"
#include "keymgmt/record.h"
#include "keymgmt/revision.h"

struct session {
    struct share share;
    struct mount_options options;
    struct credential_source new_source;
    struct keyring *keyring;
    struct peer own;
    char member[256];
    struct credential new_credential; /* a passphrase or recovery key, if one is set */
    uint8_t *stored;
    size_t stored_size;
    struct record record; /* which borrows from those bytes */
};

#define SESSION_START(session)                                                                     \
    {                                                                                              \
        .options = {.share = &(session).share, .port_only = true }                                 \
    }
#define SESSION_OPTIONS(session) SHARE_OPTIONS(&(session).options), PORT_OPTIONS(&(session).options)
#define NEW_PASSPHRASE_OPTIONS(session)                                                            \
    {"new-passfile", .value = "FILE", .text = &(session).new_source.file,                          \
     .help = "read the new passphrase from this file"},                                            \
    {                                                                                              \
        "new-extpass", .value = "COMMAND", .text = &(session).new_source.command,                  \
                       .help = "read it from this shell command's output"                          \
    }

void session_clear(struct session *session);
MUST_CHECK int session_open(struct session *session, const char *share_text, struct fault *fault);
const char *session_principal(const struct session *session);
MUST_CHECK int session_read_new_passphrase(struct session *session, const char *principal,
                                           struct fault *fault);

/* Stores the change, and leaves the new record in the session. */
MUST_CHECK int session_apply(struct session *session, struct key_change change,
                             struct fault *fault);
/* The same, for a change that may end a slot's private key. */
MUST_CHECK int session_apply_with_care(struct session *session, struct key_change change,
                                       struct fault *fault);

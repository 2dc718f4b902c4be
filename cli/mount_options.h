/* The options of a command on a share, with the list after -o as NFS and FUSE spell it. */
#pragma once

#include "cli/credential/source.h"
#include "client-module/daemon/daemon.h"

/* The options whose values are text. */
enum mount_text {
    TEXT_PROFILE,
    TEXT_PASSFILE,
    TEXT_EXTPASS,
    TEXT_IDENTITY,
    TEXT_CREDENTIAL,
    TEXT_VOLUME_ID,
    TEXT_HEAD,
    MOUNT_TEXT_OPTIONS
};

extern const char *const mount_text_names[MOUNT_TEXT_OPTIONS];

/* The share points into it, so it must stay in place while the share is in use. */
struct mount_options {
    struct share *share; /* receives what concerns the server */
    struct credential_source source;
    struct daemon_settings daemon;
    bool port_only;     /* for a command that mounts nothing */
    bool address_only;  /* SHARE is neither a saved share nor a path */
    bool sloppy;        /* pass over unknown words */
    bool for_users;     /* fstab lets ordinary users mount this */
    bool needs_network; /* _netdev */
    char texts[MOUNT_TEXT_OPTIONS][PATH_MAX];
    char address[PATH_MAX];
    char description[8 * PATH_MAX];
};

#define HEAD_OPTION(where)                                                                         \
    {                                                                                              \
        "head", .value = "TOKEN", .text = (where),                                                 \
                .help = "refuse a volume that is older than this, from 'rtnfs ledger head'"        \
    }

/* Rows for a command's table of options. */
#define SHARE_OPTIONS(options)                                                                     \
    {"profile", .value = "FILE", .text = &(options)->share->profile_path,                          \
     .help = "reach the server with this profile, not the ticket from kinit"},                     \
        CREDENTIAL_OPTIONS(&(options)->source), HEAD_OPTION(&(options)->share->head),              \
    {                                                                                              \
        "volume-id", .value = "ID", .text = &(options)->share->volume_id,                          \
                     .help = "refuse any other volume; an identity needs this the first time"      \
    }

/* The option_spec of a command that mounts nothing, whose options are port_only. */
#define PORT_OPTIONS(options)                                                                      \
    {                                                                                              \
        "options", 'o', "LIST",                                                                    \
            "port=N, kdc_port=N, policy_port=N and timeo=TENTHS, as for mount",                    \
            .parse = mount_options_parse, .context = (options)                                     \
    }

struct mount_options mount_options_default(struct share *share);
const char **mount_options_text(struct mount_options *options, enum mount_text which);
/* An option_spec's parse function, whose context is a struct mount_options. The last word wins. */
MUST_CHECK int mount_options_parse(void *context, const char *list, struct fault *fault);
/*
 * Once all are in: checks them against each other, and resolves and parses the share's text. With
 * address_only it touches no file.
 */
MUST_CHECK int mount_options_finish(struct mount_options *options, struct fault *fault);

extern const char mount_options_help[];

/* The comma-separated options that follow -o, as NFS and FUSE spell them. */
#pragma once

#include "cli/share.h"
#include "client-module/fuse/mount.h"
#include "client-module/nfs/client.h"

enum {
    MOUNT_TEXT_OPTIONS = 6
};

struct mount_options {
    struct share *share; /* receives what concerns the server and the keys */
    bool port_only;      /* for a command that mounts nothing */
    bool sloppy;         /* pass over unknown words */
    bool for_users;      /* fstab lets ordinary users mount this */
    bool needs_network;  /* _netdev */
    bool no_syslog;
    bool plain;
    bool no_ledger;
    int64_t retry_ns;
    int64_t actimeo_ns;
    uint64_t cache_bytes;
    struct mount_settings mount;              /* its flags */
    char texts[MOUNT_TEXT_OPTIONS][PATH_MAX]; /* which the share points into */
};

/* The option_spec of a command that mounts nothing, whose options are port_only. */
#define PORT_OPTIONS(options)                                                                      \
    {                                                                                              \
        "options", 'o', "LIST",                                                                    \
            "port=N, kdc_port=N, policy_port=N and timeo=TENTHS, as for mount",                    \
            .parse = mount_options_parse, .context = (options)                                     \
    }

struct mount_options mount_options_default(struct share *share);
/* An option_spec's parse function, whose context is a struct mount_options. The last word wins. */
MUST_CHECK int mount_options_parse(void *context, const char *list, struct fault *fault);
/* Checks the options against each other, once all are in. */
MUST_CHECK int mount_options_check(const struct mount_options *options, struct fault *fault);

const char *mount_options_security(const struct mount_options *options);

extern const char mount_options_help[];

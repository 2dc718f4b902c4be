/* server.conf, the one file of a server that people edit. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"
#include "ganesha-fsal/usage/limits.h"

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#define SETTINGS_FILE "server.conf"
#define CEPH_ADMIN "admin"

/* Each service listens at the base port plus its offset. */
enum port_offset {
    PORT_NFS,
    PORT_KDC,
    PORT_POLICY
};

enum {
    CEPH_PATH_MAX = 160, /* so that a setting fits on a line */
    CEPH_NAME_MAX = 63,  /* Ganesha's limit for a user */
};

struct ceph_settings {
    char path[CEPH_PATH_MAX + 1]; /* of the server's folder in CephFS; empty on a local server */
    char config[CEPH_PATH_MAX + 1];
    char user[CEPH_NAME_MAX + 1];
    char file_system[CEPH_NAME_MAX + 1]; /* empty for the cluster's default */
    bool unconfined;                     /* CEPH_ADMIN was chosen on purpose */
};

struct settings {
    char listen[INET6_ADDRSTRLEN]; /* numeric, in canonical form */
    uint16_t port;
    bool kdc;     /* false in a site's realm */
    bool ganesha; /* false if the site runs its own */
    bool plain;
    bool page_cache;
    unsigned lease_s;
    struct limits limits;
    uint32_t audit_lines_per_user;
    struct ceph_settings ceph;
};

struct settings settings_default(void);

/* Checks and stores one value, from the file or from the command line. */
MUST_CHECK int settings_set(struct settings *settings, const char *name, const char *value,
                            struct fault *fault);

/* Checks that the values go together. */
MUST_CHECK int settings_check(const struct settings *settings, struct fault *fault);

/* Fails for a server that would act as Ceph's admin though nobody chose that. */
MUST_CHECK int settings_check_ceph_user(const struct settings *settings, struct fault *fault);

/* These use the current directory. folder is its name in messages. */
MUST_CHECK int settings_load(const char *folder, const char *file, struct settings *out,
                             struct fault *fault);
MUST_CHECK int settings_save(const char *file, const struct settings *settings,
                             struct fault *fault);

/* server.conf, the one file of a server that people edit. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#define SETTINGS_FILE "server.conf"

/* Each service listens at the base port plus its offset. */
enum port_offset {
    PORT_NFS,
    PORT_KDC,
    PORT_POLICY
};

struct settings {
    char listen[INET6_ADDRSTRLEN]; /* numeric, in canonical form */
    uint16_t port;
    bool plain;
    bool page_cache;
    unsigned lease_s;
};

struct settings settings_default(void);

/* Checks and stores one value, from the file or from the command line. */
MUST_CHECK int settings_set(struct settings *settings, const char *name, const char *value,
                            struct fault *fault);

/* These use the current directory. folder is its name in messages. */
MUST_CHECK int settings_load(const char *folder, struct settings *out, struct fault *fault);
MUST_CHECK int settings_save(const struct settings *settings, struct fault *fault);

/* A profile: the one private file that a person needs to reach a server. It holds no address. */
#pragma once

#include "common/buffer.h"
#include "common/fault.h"

struct profile {
    char realm[256];
    char principal[256]; /* "name@REALM" */
    char service[256];   /* the server's full principal */
    uint16_t nfs_port;
    uint16_t kdc_port;
    uint16_t policy_port;
    uint8_t *keytab; /* the bytes of an MIT keytab file, from malloc */
    size_t keytab_size;
};

MUST_CHECK int profile_load(const char *path, struct profile *out, struct fault *fault);
/* The text of its file. */
MUST_CHECK int profile_encode(const struct profile *profile, struct writer *out);
/* Writes the file with mode 0600. */
MUST_CHECK int profile_save(const char *path, const struct profile *profile, struct fault *fault);
/* Wipes and frees the keytab. */
void profile_clear(struct profile *profile);

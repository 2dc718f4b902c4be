/*
 * A keytab file in version 2 of MIT's format, which Heimdal, Samba and ktpass write too. MIT's own
 * reader would not do: it takes a file that was cut short or damaged for one with fewer keys.
 */
#pragma once

#include "common/buffer.h"
#include "common/fault.h"

/* The spans lie in the keytab's bytes. */
struct site_key {
    char service[256]; /* this and the host are empty unless the principal has just these two */
    char host[256];
    char realm[256];
    bool is_aes;
    struct span secret;
    struct span record; /* without its length */
};

/* Starts zeroed. */
struct keytab {
    const char *path; /* borrowed */
    uint8_t *bytes;
    size_t size;
    struct site_key *keys;
    size_t count;
};

/* Needs keytab_clear, which wipes the keys, even after a failure. */
MUST_CHECK int keytab_load(const char *path, struct keytab *out, struct fault *fault);
void keytab_clear(struct keytab *keytab);

/* Replaces a file, with mode 0600. chosen has one entry for each key. */
MUST_CHECK int keytab_save(const struct keytab *keytab, const bool *chosen, const char *path);

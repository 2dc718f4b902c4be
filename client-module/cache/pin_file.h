/*
 * What this machine has pinned of a volume, and what it needs to mount that with no server
 * (docs/reference/cache.md#the-files). These block on the disk.
 */
#pragma once

#include "keymgmt/keyring.h"

enum {
    PIN_PATHS_BYTES_MAX = 8192 /* in all, so that they fit into a status */
};

/* Each is from the volume's root, which is "/", and ends in NUL. */
struct pin_paths {
    size_t size;
    char bytes[PIN_PATHS_BYTES_MAX];
};

#define EACH_PIN(path, paths)                                                                      \
    for (const char *(path) = (paths)->bytes; (path) < (paths)->bytes + (paths)->size;             \
         (path) += strlen(path) + 1)

/* Starts zeroed. */
struct pin_file {
    char login[256];     /* the Kerberos principal */
    char principal[256]; /* as whom that acts in the volume */
    struct span record;
    uint32_t epoch;
    struct span sealed;
    uint8_t *bytes; /* that those two may lie in */
};

/* Gives a descriptor, so that a mount may then cover it. -ENOENT if it is not there to open. */
MUST_CHECK int pin_folder_open(bool make);
/* Keeps other writers away until the descriptor that it gives is closed. */
MUST_CHECK int pin_folder_lock(int folder);

/* For a file that has its principal. `sealed` needs SEAL_OVERHEAD_BYTES more than the paths. */
MUST_CHECK int pin_file_seal(const struct keyring *keyring, struct span paths, uint8_t *sealed,
                             struct pin_file *file);
void pin_file_encode(struct writer *out, const struct pin_file *file);
/* Borrows the bytes. -EPROTONOSUPPORT for a later version. */
MUST_CHECK int pin_file_decode(struct span bytes, struct pin_file *out);
/* -ENOENT if nothing is pinned. */
MUST_CHECK int pin_file_read(int folder, const uint8_t volume_id[VOLUME_ID_BYTES],
                             struct pin_file *out);
MUST_CHECK int pin_file_open(const struct pin_file *file, const struct keyring *keyring,
                             struct pin_paths *out);
void pin_file_clear(struct pin_file *file);
/* Differs once the file has been replaced, and is zero if there is none. */
uint64_t pin_file_stamp(int folder, const uint8_t volume_id[VOLUME_ID_BYTES]);

/* With the ring's record. With no paths it removes the file. Needs the lock. */
MUST_CHECK int pin_file_write(int folder, const struct keyring *keyring, const char *login,
                              const char *principal, const struct pin_paths *paths);
/* Puts the record in place of the file's, so that no old passphrase opens that. */
MUST_CHECK int pin_file_note_record(int folder, const uint8_t volume_id[VOLUME_ID_BYTES],
                                    struct span record);

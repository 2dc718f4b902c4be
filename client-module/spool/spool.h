/*
 * This machine's spools (docs/reference/spool.md). Each is one file, which one process at a time
 * has taken. One thread at a time may use it, but others may append meanwhile. These block on the
 * disk.
 */
#pragma once

#include "client-module/spool/frames.h"
#include "client-module/spool/operation.h"

/* Gives a descriptor, so that a mount may then cover it. -ENOENT if it is not there to open. */
MUST_CHECK int spool_folder_open(bool make);
/* Whether what is written there outlives this machine's, or this container's, end. */
bool spool_folder_lasts(int folder);

/*
 * Waits while another mount delivers that volume's spools, so as not to overtake them. Gives a
 * descriptor whose closing ends the turn, or -1 on a disk that has no room for it.
 */
int spool_folder_await_turn(int folder, const uint8_t volume_id[VOLUME_ID_BYTES]);

struct spool {
    int folder; /* borrowed */
    int fd;
    char name[NAME_MAX + 1];
    struct spool_head head;
    pthread_mutex_t appending;
    _Atomic uint64_t size;

    /* After spool_read. */
    struct span file;
    struct span frames;
    bool after_reboot;
};

struct spool_owner {
    const struct keyring *keyring;
    const char *principal;
    const char *share;
    uint64_t mount_id;
};

MUST_CHECK int spool_create(int folder, const struct spool_owner *owner, uint64_t first_serial,
                            struct spool **out);
/* A failure leaves the file as it was. */
MUST_CHECK int spool_append(struct spool *spool, const struct keyring *keyring, uint64_t serial,
                            const struct operation *operation);
/* For whoever has no server to ask. If it is lost, the server's numbers say the same. */
void spool_note_delivered(struct spool *spool, const struct keyring *keyring, uint64_t serial);
/* In its name. */
void spool_note_refused(struct spool *spool);
bool spool_was_refused(const struct spool *spool);
/* Cuts a torn tail off after these frames, so that more may follow. */
MUST_CHECK int spool_cut(struct spool *spool, struct span sound);
MUST_CHECK int spool_sync(const struct spool *spool);
MUST_CHECK int spool_remove(const struct spool *spool);
/* So that one which spool_each has lent can be kept. *out is taken as it was, and is yet to be
 * read. */
MUST_CHECK int spool_move(struct spool *spool, struct spool **out);
void spool_close(struct spool *spool);
DEFINE_AUTO(struct spool, spool_close)

/* These two go by its name, so that one whose head is damaged troubles no other share. */
bool spool_is_of_volume(const struct spool *spool, const uint8_t volume_id[VOLUME_ID_BYTES]);
bool spool_is_of_share(const struct spool *spool, const char *share);

/* Brings the file as it is now, and decodes its head, failing as spool_head_decode does. */
MUST_CHECK int spool_read(struct spool *spool);
/* -EBUSY if a running mount or a command has it, and -ENOENT if it has been removed. */
MUST_CHECK int spool_take(struct spool *spool);

/* read_result is that of spool_read. A result other than zero ends the listing, and is returned. */
typedef int spool_visitor(struct spool *spool, int read_result, void *context);
/* Visits those that nobody has taken, the oldest first. Removes any that was cut short in its head.
 */
MUST_CHECK int spool_each(int folder, spool_visitor *visit, void *context);

/* Goes through the operations in some frames. Starts with the first three. */
struct spool_cursor {
    const struct spool *spool;
    const struct keyring *keyring;
    struct reader in;
    uint64_t serial;
    uint8_t *plain;
    struct operation operation;
};

/* Returns 1 with the next that has a serial above `after`. After -EBADMSG it can go on. */
MUST_CHECK int spool_next(struct spool_cursor *cursor, uint64_t after);
void spool_cursor_close(struct spool_cursor *cursor);

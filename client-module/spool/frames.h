/* The bytes of a spool's file: its head, and a sealed frame for each entry. No I/O. */
#pragma once

#include "keymgmt/keyring.h"

#include <limits.h>

#define SPOOL_BYTES_MAX (UINT64_C(1) << 40)

enum {
    SPOOL_VERSION = 1,
    SPOOL_FRAME_PREFIX_BYTES = 21,
    SPOOL_FRAME_OVERHEAD_BYTES = SPOOL_FRAME_PREFIX_BYTES + SEAL_OVERHEAD_BYTES,
};

struct spool_head {
    uint8_t file_id[OBJECT_ID_BYTES];
    uint8_t volume_id[VOLUME_ID_BYTES];
    uint32_t epoch;
    uint64_t mount_id;
    uint64_t first_serial;
    uint64_t made; /* seconds since 1970 */
    char boot_id[256];
    char principal[256];
    char suffix[256];   /* that a conflict adds to a name */
    struct span share;  /* as the ledger knows it */
    struct span record; /* so that it opens with no server */
};

size_t spool_head_room(const struct spool_head *head);
MUST_CHECK int spool_head_encode(struct writer *out, const struct spool_head *head);
/* -EPROTONOSUPPORT for a later version, and -ENODATA if the file ends first. */
MUST_CHECK int spool_head_decode(struct reader *in, struct spool_head *out);

/* The values are stored. */
enum spool_frame_kind {
    FRAME_OPERATION,
    FRAME_DELIVERED, /* the server has all up to this serial */
};

struct spool_frame {
    enum spool_frame_kind kind;
    uint64_t serial;
    struct span prefix;
    struct span sealed;
};

/* Writes plain.size + SPOOL_FRAME_OVERHEAD_BYTES bytes. */
MUST_CHECK int spool_frame_seal(const struct keyring *keyring, const struct spool_head *head,
                                struct spool_frame frame, struct span plain, uint8_t *out);
/* Takes a frame that is whole, though it may not be authentic. */
MUST_CHECK int spool_frame_take(struct reader *in, const struct spool_head *head,
                                struct spool_frame *out);
/* The caller frees *plain. */
MUST_CHECK int spool_frame_open(const struct keyring *keyring, const struct spool_head *head,
                                const struct spool_frame *frame, uint8_t **plain, size_t *size);
/* Moves on by a byte or more, to where a frame may begin, or to the end. */
void spool_frame_seek(struct reader *in, const struct spool_head *head);

/* What the frames of one file come to. */
struct spool_survey {
    struct span sound; /* the frames before the first that is not */
    uint64_t last_serial;
    uint64_t delivered;
    bool is_damaged; /* rather than torn at its end */
};

/*
 * With no keyring, a frame need only be whole. After a power cut the disk may lack one page and
 * have the next, so with `after_reboot` a sector of zeros counts as the end.
 */
MUST_CHECK int spool_survey(const struct keyring *keyring, const struct spool_head *head,
                            struct span frames, bool after_reboot, struct spool_survey *out);

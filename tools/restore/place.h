/* Reaching a file by its path with no symbolic link followed, and what a mount knows of it. */
#pragma once

#include "common/target.h"
#include "format/sizes.h"

#include <limits.h>

/* A name in an open directory. It need not exist. */
struct file_place {
    int directory;
    char name[NAME_MAX + 1];
};

#define PLACE_NONE                                                                                 \
    {                                                                                              \
        .directory = -1                                                                            \
    }

/* The path is below base, and may be of any length. An empty one gives the name ".". */
MUST_CHECK int place_open(int base, const char *path, struct file_place *out);
void place_close(struct file_place *place);

static inline struct target place_target(const struct file_place *place)
{
    return target_at(place->directory, place->name);
}

/* For reading. It never blocks on a FIFO. Returns the descriptor. */
MUST_CHECK int place_open_file(const struct file_place *place);
MUST_CHECK int place_read_link(const struct file_place *place, char out[PATH_MAX]);

/*
 * Has the mount that it lies in, if any, ask the server afresh. Until *until_ns the kernel may
 * still go by what it has cached, unless place_refresh is called.
 */
MUST_CHECK int place_doubt(int directory, int64_t *until_ns);
void place_refresh(const struct file_place *place);

/* STORE_STATE_XATTR. */
struct file_state {
    uint8_t id[OBJECT_ID_BYTES];
    uint8_t digest[DIGEST_BYTES];
    uint32_t oldest_epoch;
    uint64_t snapshot;
    uint8_t has_rules;
    uint8_t is_sealed;
    uint8_t is_mine;
};

/* -ENODATA outside an encrypted volume. */
MUST_CHECK int file_state_read(struct target target, struct file_state *out);
bool file_state_same_object(const struct file_state *a, const struct file_state *b);
/* If not, the bytes may still be the same. */
bool file_state_same_blocks(const struct file_state *a, const struct file_state *b);

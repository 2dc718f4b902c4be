/*
 * Ties an account to its volume's directory, and counts a volume whose saved count is missing or
 * is of another directory. Thread-safe. The caller may hold objects' locks, but no usage_pass.
 */
#pragma once

#include "ganesha-fsal/below.h"

struct account;

/*
 * The account of the volume in this entry of the export's root. Returns 1 if that belongs to
 * another entry, which is a copy of the same volume.
 */
MUST_CHECK int counts_find_at(const uint8_t *volume_id, struct handle *directory,
                              struct account **out);
/* The same where the directory is not at hand. -ESTALE if the export has no such volume. */
MUST_CHECK int counts_find(const uint8_t *volume_id, struct account **out);
/* The handle of the directory that it is for. -EAGAIN if that is changing. */
MUST_CHECK int counts_home(struct account *account, struct wire_handle *out);
/* Reads the directory's quota again, and ends all promises of room. */
MUST_CHECK int counts_reload_quota(const uint8_t *volume_id, struct handle *directory);
/* The volume's own quota, or else the export's. Returns whether it is its own. */
MUST_CHECK int counts_read_quota(struct handle *directory, int64_t *out);

enum count_need {
    COUNT_FOR_QUOTA, /* only a volume that has one, and no count */
    COUNT_IF_MISSING,
    COUNT_AGAIN,
};

/* Walks the volume if need be, while its updates wait. -EAGAIN to be called again later. */
MUST_CHECK int counts_make(struct account *account, enum count_need need);

/* Waits for the volume's updates, and lets none begin. -EAGAIN if somebody else has done so. */
MUST_CHECK int counts_freeze(struct account *account);
void counts_thaw(struct account *account);
/* Has it counted again, even after a crash, since it changes behind the log. */
void counts_doubt(struct account *account);
/* For a frozen account whose directory has left the export, or may have. */
void counts_forget(struct account *account);

struct figures {
    bool is_counted;
    struct charge used;
    int64_t nameless_bytes;
    int64_t quota;
    int64_t held_bytes;
};

struct figures counts_read(struct account *account);
/* Writes the value of KEY_ROOM. */
MUST_CHECK int counts_describe(struct handle *directory, struct writer *out);
/* For a volume that has just been made, so that it has a saved count from the start. */
void counts_note_new(struct handle *directory);

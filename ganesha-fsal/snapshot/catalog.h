/*
 * The database in which a volume's snapshots note what has been replaced since they were taken
 * (docs/reference/snapshots.md#on-the-servers-disk). Reading it needs no Ganesha. For one thread.
 *
 * Each row is filed under the snapshot that was the latest when it was saved: its `until`. So a
 * snapshot takes each thing from the first row at or after its number, or else from the live
 * volume.
 */
#pragma once

#include "database/database.h"
#include "format/header.h"
#include "format/snapshot.h"
#include "format/stage.h"

#include <sys/types.h>

/* In a volume's directory. The next three are in there, beside a directory for each snapshot. */
#define HISTORY_NAME "rtnfs.snapshots"
#define CATALOG_NAME "catalog"
#define KEPT_NAME "kept"      /* holds files that have lost a name, under their ids */
#define PACK_PREFIX "blocks-" /* and a pack's number */

/* An xattr of a stored file or directory, and not of a directory's body: a struct past_note. */
#define KEY_PAST "rtnfs.past"
/* An xattr of a volume's directory. While it is there, its snapshots are not kept up. */
#define KEY_HISTORY_DAMAGED "rtnfs.history.damaged"

enum {
    CHUNK_PLACES = 64,  /* that one row answers for */
    PACK_SLOTS = 16384, /* of BLOCK_BYTES each */
    PAST_NOTE_BYTES = 16,
    SLOT_LIVE = -1,
    SLOT_ZEROS = -2,
};

/* Clients choose object ids, and could give two files the same. So the server has its own. */
struct past_note {
    int64_t born; /* it is in the snapshots with higher numbers alone */
    int64_t id;   /* zero until a row refers to it */
};

void past_note_encode(struct writer *out, struct past_note note);
/* Zero if the value is empty or damaged. */
struct past_note past_note_decode(struct span value);

/*
 * Makes the tables if there are none. -EPROTONOSUPPORT for a later version. Nobody else may have
 * the file open. The VFS is given `name` as it is.
 */
MUST_CHECK int catalog_open(const char *name, const char *vfs, struct database **out);
/*
 * To read that of a stopped server, or of a copy, in which anything may have been planted. -ENOENT
 * if the volume has none. *folder is the one that it lies in, for the caller to close.
 */
MUST_CHECK int catalog_open_stored(int volume, int *folder, struct database **out);

/* These return 1 if they have found it. None gives a snapshot that has been deleted. */

MUST_CHECK int catalog_next_snapshot(struct database *catalog, int64_t after, struct snapshot *out);
MUST_CHECK int catalog_find_snapshot(struct database *catalog, const char *name,
                                     struct snapshot *out);
/* Leaves the schedule alone. */
MUST_CHECK int catalog_sum_up(struct database *catalog, struct history_summary *out);

struct past_state {
    int64_t size; /* of its body; -1 for a directory that has none */
    mode_t mode;
    uid_t owner;
    gid_t group;
    bool had_rules;
    struct writer_mark writer;
    size_t header_size; /* zero if it has none */
    uint8_t header[HEADER_BYTES_MAX];
};

MUST_CHECK int catalog_find_state(struct database *catalog, int64_t id, int64_t number,
                                  struct past_state *out);

/* What a stored name led to. Its id is zero for nothing. */
struct past_entry {
    int64_t id;
    bool is_directory;
};

MUST_CHECK int catalog_find_entry(struct database *catalog, int64_t directory, const char *name,
                                  int64_t number, struct past_entry *out);
/* The first name after `name`, in its place, that has a row filed from one number up to another. */
MUST_CHECK int catalog_next_name(struct database *catalog, int64_t directory, int64_t from,
                                 int64_t to, char name[256]);

/* Gives each place's slot in the packs, or SLOT_LIVE or SLOT_ZEROS. */
MUST_CHECK int catalog_find_slots(struct database *catalog, int64_t id, int64_t number,
                                  uint64_t first, size_t count, int64_t *slots);

/*
 * The stored form of a volume's published ledger (docs/reference/format.md): an index, and the
 * segments that it names. None of it is secret. The index's MAC authenticates all of it.
 */
#pragma once

#include "format/header.h"

/* For SETXATTR on a volume's directory, after the bytes have been sent as for a record. */
#define KEY_SEGMENT "rtnfs.segment" /* empty */
#define KEY_INDEX "rtnfs.index"     /* the digest of the index that it replaces; zeros for none */

enum {
    PUBLISHED_ENTRY_BYTES = 55,
    SEGMENT_ENTRIES_MAX = 8192,
    SEGMENT_BYTES_MAX = SEGMENT_ENTRIES_MAX * PUBLISHED_ENTRY_BYTES,
    SEGMENT_NAME_BYTES = sizeof PUBLISHED_NAME "." + (size_t)2 * DIGEST_BYTES,

    INDEX_BYTES_MAX = 400000,
    INDEX_MACHINES_MAX = 1024,
    INDEX_UNDONE_MAX = 1024,
    INDEX_RUNS_MAX = 64,
    INDEX_SEGMENTS_MAX = 8192,
    INDEX_ENTRIES_MAX = 256,
    INDEX_ERA_BYTES_MAX = 512,
};

enum published_flag {
    PUBLISHED_GONE = 1,
    PUBLISHED_BY_WRITER = 2,
};

/* The latest state of one object. */
struct published_entry {
    uint8_t id[OBJECT_ID_BYTES];
    uint8_t digest[DIGEST_BYTES / 2]; /* the start of its header's */
    uint64_t generation;              /* zero if nothing is published */
    uint64_t writer;
    uint32_t author; /* who published it: see published_author_of */
    uint16_t epoch;
    uint8_t flags;
};

/* Whether a name inside a volume is that of its published ledger's directory, or of a file there.
 */
bool published_is_name(const char *name);
MUST_CHECK int published_author_of(const char *principal, uint32_t *out);

void published_entry_encode(struct writer *out, const struct published_entry *entry);
/* From entries that have passed published_check_entries. */
struct published_entry published_entry_at(struct span entries, size_t index);
/* -EBADMSG unless these are whole entries, in the order of their ids, with none twice. */
MUST_CHECK int published_check_entries(struct span entries);
/* Gives generation zero if the id is not among them. */
struct published_entry published_search(struct span entries, const uint8_t id[OBJECT_ID_BYTES]);
/* Which of two entries for one object counts. It is the same in whatever order they meet. */
bool published_supersedes(const struct published_entry *entry, const struct published_entry *other);

/* Enough of a volume record to tell whether another has come from it. */
struct record_mark {
    uint64_t serial;
    uint32_t epoch;
    uint32_t min_epoch;
    uint16_t admins;
    uint8_t admin_key[32];
    uint8_t digest[DIGEST_BYTES];
};

void record_mark_encode(struct writer *out, const struct record_mark *mark);
MUST_CHECK int record_mark_decode(struct reader *in, struct record_mark *out);

/* A machine's latest publication. */
struct published_machine {
    uint64_t id;
    uint64_t position;
    uint64_t time; /* seconds since 1970, by its own clock */
    uint32_t author;
};

/*
 * A slot that had been shut out, and that a restore has let in again. A key of zeros stands for
 * someone who knows keys that the restored record's slots do not account for.
 */
struct undone_removal {
    uint8_t public_key[32];
    uint32_t epoch;  /* of the restored record */
    uint32_t author; /* who says so */
};

struct segment_name {
    uint8_t digest[DIGEST_BYTES];
    uint16_t count; /* of its entries */
};

/* The name of its file, and back. -EINVAL for another kind of name. */
void segment_spell(const uint8_t digest[DIGEST_BYTES], char out[SEGMENT_NAME_BYTES]);
MUST_CHECK int segment_unspell(const char *name, uint8_t digest[DIGEST_BYTES]);

/* Segments whose ids rise from each to the next. */
struct published_run {
    uint16_t first;
    uint16_t count;
};

/* Large, so keep it off the stack. All zeros stands for a volume that has none. */
struct published_index {
    uint64_t position; /* one more with each publication */
    uint8_t volume_id[VOLUME_ID_BYTES];
    struct record_mark record; /* its publisher's, whose epoch has the key of the MAC */
    uint64_t era_start;
    struct span era;             /* keymgmt/era.h; empty in the first */
    uint64_t forgotten_position; /* the highest of the machines that have made way */
    uint16_t machine_count;
    uint16_t undone_count;
    uint16_t run_count;
    uint16_t segment_count;
    struct published_machine machines[INDEX_MACHINES_MAX]; /* the latest first */
    struct undone_removal undone[INDEX_UNDONE_MAX];
    struct published_run runs[INDEX_RUNS_MAX];
    struct segment_name segments[INDEX_SEGMENTS_MAX];
    struct span entries; /* the newest, which no segment has yet */
};

/*
 * *out borrows from stored, whose last DIGEST_BYTES are the MAC of the rest. -EPROTONOSUPPORT for a
 * later version, and -EBADMSG for anything else that is wrong.
 */
MUST_CHECK int published_index_decode(struct span stored, struct published_index *out);
/* All but the MAC. */
void published_index_encode(struct writer *out, const struct published_index *index);

/* Whether it has a segment of this digest. */
bool published_index_names(const struct published_index *index, const uint8_t *digest);
/* NULL if it is not listed. */
const struct published_machine *published_find_machine(const struct published_index *index,
                                                       uint64_t id);
/* Whether it has come from the head. Its era voids earlier ones. */
bool published_index_includes(const struct published_index *index, struct ledger_head head);
/* Makes the index this machine's publication, at machine.position. */
void published_index_advance(struct published_index *index, struct published_machine machine);
struct ledger_head published_index_head(const struct published_index *index);

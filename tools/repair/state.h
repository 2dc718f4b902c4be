/*
 * One run. examine.c walks the volume, mends directories, takes misplaced files to the quarantine,
 * and notes each problem. resolve.c then decides what becomes of each.
 */
#pragma once

#include "client-module/ledger/ledger.h"
#include "tools/repair/quarantine.h"
#include "tools/repair/repair.h"
#include "tools/repair/rescue.h"
#include "tools/walker/walker.h"

enum condition {
    CONDITION_SOUND,
    CONDITION_UNCHECKED, /* closed to the caller, or changing; no damage was seen */
    CONDITION_DAMAGED,
    CONDITION_ROLLED_BACK,
};

/* An object that an entry leads to. */
struct seen {
    uint8_t id[OBJECT_ID_BYTES];
    ino_t inode; /* the server's, which tells a second name from a second copy */
    uint64_t generation;
    uint32_t links; /* as its header says */
    uint32_t names;
    enum condition condition;
    bool salvaged;
    char *path; /* these two only if it has, or should have, several names */
    struct nfs_fh *fh;
    UT_hash_handle hh;
};

/* An entry that leads to nothing sound. */
struct problem {
    struct object *directory;
    char *path;
    struct child entry;
    bool is_missing;
    bool was_put_back;
    const struct held *occupant; /* what lay in its place, if anything */
    struct problem *prev, *next;
};

struct repair {
    struct volume *volume;
    struct repair_observer observer;
    struct quarantine quarantine;
    struct rescue rescue;
    struct seen *seen;
    struct walker walker;
    struct problem *problems;
    bool met_others;  /* there is something that only another principal can check or repair */
    bool met_failure; /* the server failed a call, so the walk may have missed objects */
};

/* state.c */
void repair_close(struct repair *repair);
MUST_CHECK int problem_add(struct repair *repair, struct object *directory, const char *path,
                           const struct child *entry, struct problem **out);
void problem_free(struct problem *problem);
DEFINE_AUTO(struct problem, problem_free)

struct seen *seen_find(const struct repair *repair, const uint8_t id[OBJECT_ID_BYTES]);
/* Counts a name. The condition is for an object that is new. */
MUST_CHECK int seen_count(struct repair *repair, const struct stored_file *probe, const char *path,
                          enum condition condition);

/* Returns 1 if the ledger knows a state that this one does not follow from. */
MUST_CHECK int repair_went_back(struct repair *repair, const struct stored_file *probe);
/* Reads all of a file, link or special file. */
MUST_CHECK int repair_assess(struct repair *repair, const struct stored_file *probe,
                             enum condition *out);
/* Checks, as far as that can be done ahead, that the caller may change this directory's names. */
MUST_CHECK int repair_prepare(struct repair *repair, struct object *directory);

void repair_tell(struct repair *repair, const struct repair_event *event);
/* Turns a failure to repair the path into an event. Returns what must end the run. */
MUST_CHECK int repair_report_failure(struct repair *repair, const char *path, int result);

/* notes.c */
/* Lists a loss that has no ranges, durably even while lost+found is not open. */
MUST_CHECK int notes_record(struct repair *repair, const struct repair_event *event);
/* Tells and lists the losses that an earlier run noted. */
MUST_CHECK int notes_take_up(struct repair *repair);
/* Deletes the notes, if the list in lost+found has all that they say. */
MUST_CHECK int notes_drop(struct repair *repair);

/* examine.c */
extern const struct walker_ops examine_ops;
/* Has the next walk go through a directory that no walked entry has led to. */
MUST_CHECK int examine_add_tree(struct repair *repair, struct object *directory, const char *path);
MUST_CHECK int examine_entry(struct repair *repair, struct object *directory, const char *folder,
                             const struct child *entry);

/* resolve.c */
MUST_CHECK int resolve_all(struct repair *repair);

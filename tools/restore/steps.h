/* What the two halves of a restore share. plan.c finds the steps, and apply.c takes them. */
#pragma once

#include "tools/restore/attributes.h"
#include "tools/restore/place.h"
#include "tools/restore/restore.h"
#include "tools/walker/walker.h"

#include "common/descent.h"

/* A file has this and hexadecimal digits for a name until it is whole. */
#define UNFINISHED_PREFIX ".rtnfs-restore-"

enum {
    UNFINISHED_DIGITS = 16
};

/* What the live name has. */
enum finding {
    FOUND_SAME,
    FOUND_OTHER_ATTRIBUTES,
    FOUND_OTHER_CONTENTS, /* or another type, or it is not the hard link that it was */
    FOUND_NOTHING,
};

struct step {
    struct walker_node base;
    size_t depth;
    const char *only; /* if not empty, it is just a directory on the way to this */
    struct dir_names children;

    bool is_compared;
    enum finding finding;
    bool is_directory;
    ino_t linked;           /* the snapshot's inode, if that has other names */
    ino_t live_inode;       /* with the same contents */
    bool is_guarded;        /* the live file has rules or sealed ranges */
    bool is_exposed;        /* a directory that lets in more people than it did */
    bool has_work;          /* a directory with a child that differs */
    bool is_blocked;        /* a directory that could not be made, or may not be */
    atomic_bool is_touched; /* a directory whose times must be set */
};

struct steps {
    struct restore *restore;
    struct walker walker;
    int64_t doubted_until_ns; /* the kernel may have names from before the start */
    atomic_int stopped;       /* the failure that has ended the work */

    pthread_mutex_t lock; /* guards the rest, during the plan */
    struct step **all;    /* references. Directories, files with several names, and what differs */
    size_t count, capacity;
};

/* One step's file in the snapshot, and its live name. */
struct pair {
    struct file_place from, to;
    struct likeness like;
    struct file_state then, now; /* of regular files; zero where there is none */
    int live_result;             /* of asking for `live` and `now` */
    struct stat live;
};

#define PAIR_NONE                                                                                  \
    {                                                                                              \
        .from = PLACE_NONE, .to = PLACE_NONE                                                       \
    }

/* If is_absent, the live side is not looked at. */
MUST_CHECK int pair_open(const struct steps *steps, const struct step *step, bool is_absent,
                         struct pair *out);
void pair_close(struct pair *pair);
/* Narrows the likeness, if rules or sealed ranges have a say. */
void pair_protect(struct pair *pair, bool keeps_contents);

void step_note(struct steps *steps, const struct step *step, enum restore_note note, int error,
               const char *why);
/* Notes a failure, if it is one. `why` may be NULL. Gives the result. */
int step_judge(struct steps *steps, const struct step *step, int result, const char *why);
/* Whether to go on. */
MUST_CHECK int steps_proceed(struct steps *steps);

MUST_CHECK int steps_plan(struct steps *steps);
MUST_CHECK int steps_apply(struct steps *steps);

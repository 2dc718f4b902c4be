/* DEST, and the folder in it where a run works. */
#pragma once

#include "common/fault.h"
#include "tools/mirror/index.h"

struct mirror_folder {
    const char *path;
    int root;
    int own;              /* MIRROR_FOLDER, which is locked */
    int staged;           /* in there: what has been fetched for the next copy */
    int aside;            /* and what is between two names, during the switch */
    pthread_mutex_t lock; /* guards the index while there are threads */
    struct database *index;
    struct index_state state;
};

#define MIRROR_FOLDER_CLOSED                                                                       \
    {                                                                                              \
        .root = -1, .own = -1, .staged = -1, .aside = -1, .lock = PTHREAD_MUTEX_INITIALIZER        \
    }

/* Returns 1 if it is a mirror, and opens that; or 0 if it is new or empty. Always needs closing. */
MUST_CHECK int mirror_folder_open(struct mirror_folder *folder, const char *path,
                                  struct fault *fault);
/* For one that is new or empty. */
MUST_CHECK int mirror_folder_make(struct mirror_folder *folder, struct fault *fault);
void mirror_folder_close(struct mirror_folder *folder);
/* Puts a local failure into words, unless the fault has some. */
MUST_CHECK int mirror_folder_explain(const struct mirror_folder *folder, int result,
                                     struct fault *fault);

/*
 * For a reader of any copy: waits for a switch to end, and keeps the next from starting until *lock
 * is closed. Fails for a mirror that was cut short.
 */
MUST_CHECK int mirror_folder_hold(const char *path, int *lock, struct fault *fault);

struct key_text {
    char text[2 * sizeof(struct object_key) + 2];
};

/* An object's name among what is aside, and its path among what is staged. */
struct key_text key_spell(struct object_key key);
struct key_text key_spell_staged(struct object_key key);

/* These return a descriptor, and are thread-safe. */

/* Makes it if need be. */
MUST_CHECK int mirror_folder_stage(const struct mirror_folder *folder, struct object_key key);
/* Opens the directory that holds an object, and gives its name there. For the root that is ".". */
MUST_CHECK int mirror_folder_find(struct mirror_folder *folder, struct object_key key,
                                  enum side side, struct key_text *name);
MUST_CHECK int mirror_folder_open_directory(struct mirror_folder *folder, struct object_key key,
                                            enum side side);
MUST_CHECK int mirror_folder_open_body(struct mirror_folder *folder, struct object_key key,
                                       enum side side, bool is_directory, int flags);

MUST_CHECK int folder_write_file(int directory, const char *name, struct span bytes);
/* With all that it holds. It need not exist. */
MUST_CHECK int folder_remove(int directory, const char *name);
MUST_CHECK int folder_empty(int directory);

/* Saved shares: one private folder for each, in $XDG_CONFIG_HOME/rtnfs/shares. */
#pragma once

#include "cli/saved/description.h"

#define SAVED_PROFILE "profile"
#define SAVED_IDENTITY "identity"

bool saved_is_name(const char *name);
/* Fails unless a share could be saved under it now. */
MUST_CHECK int saved_check_free(const char *name, struct fault *fault);
/* With an empty name, the folder that has them all. */
MUST_CHECK int saved_folder(const char *name, char out[PATH_MAX], struct fault *fault);
/* Whether the path, which may be NULL, is of a file in a saved share's folder. */
bool saved_holds(const char *path);
/* Returns 0 if there is none of that name, and otherwise 1. */
MUST_CHECK int saved_load(const char *name, json_t **description, struct fault *fault);

/* A folder that is being filled. Starts zeroed. */
struct saved_draft {
    char folder[PATH_MAX];
    bool is_kept; /* it has what must not be lost, or has become a saved share */
};

/* Drafts with one tag are the same, so that a command can go on where it was cut short. */
MUST_CHECK int saved_draft_open(struct span tag, struct saved_draft *out, struct fault *fault);
MUST_CHECK int saved_draft_path(const struct saved_draft *draft, const char *file,
                                char out[PATH_MAX]);
/* The options' share must be connected. The draft gets a copy of its profile. */
MUST_CHECK int saved_draft_finish(struct saved_draft *draft, const struct mount_options *options,
                                  const uint8_t volume_id[VOLUME_ID_BYTES], const char *name,
                                  struct fault *fault);
/* Removes it, unless it is kept. */
void saved_draft_close(struct saved_draft *draft);

/* All three steps. */
MUST_CHECK int saved_add(const struct mount_options *options,
                         const uint8_t volume_id[VOLUME_ID_BYTES], const char *name,
                         struct fault *fault);

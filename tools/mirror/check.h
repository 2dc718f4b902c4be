/* Verifies a body on this machine. */
#pragma once

#include "object/directory.h"
#include "tools/mirror/body.h"

struct check {
    const struct keyring *keyring; /* with none, only the tree is checked */
    bool is_directory;
    bool only_patches; /* the rest has been checked. A directory's entries need it all */
    /* With a key, hears of each entry of a directory. */
    int (*visit)(void *argument, const uint8_t stored[NAME_HASH_BYTES],
                 const struct dir_entry *entry);
    void *argument;
};

/* Returns the object's type, or zero with no key. What is sealed to others passes. */
MUST_CHECK int check_body(const struct check *check, struct body *body);

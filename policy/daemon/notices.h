/* Tells each guard which of its cached decisions to drop (policy/rights_cache.h). Never blocks. */
#pragma once

#include "policy/identity.h"

enum {
    GUARDS_MAX = 16
};

struct notices {
    int listener; /* borrowed */
    size_t count;
    int guards[GUARDS_MAX];
};

/* Takes in every guard that has connected. */
void notices_accept(struct notices *notices);
/* file is NULL for every file. */
void notices_send(struct notices *notices, const struct file_key *file);
void notices_clear(struct notices *notices);

/* Copies a mirror's files to where the server will have them. It trusts nothing there. */
#pragma once

#include "server/import/people.h"

struct tree_import {
    int from, to;
    const struct record_summary *record;
    struct people *people;
    uint64_t names; /* that it has made */
    uint64_t links; /* those of them that are a file's second or later */
    struct fault *fault;
};

/* The objects and the published ledger, with their owners and modes. */
MUST_CHECK int tree_import(struct tree_import *import);

/* For the record and the like. */
MUST_CHECK int tree_write_file(int directory, const char *name, struct span bytes);

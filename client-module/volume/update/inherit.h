/*
 * What a file, the heir, gets from the predecessor whose name it takes (docs/reference/acls.md).
 * The server copies the rules. The client's part is to seal the same ranges, and to keep the mode
 * as narrow.
 */
#pragma once

#include "client-module/volume/objects.h"
#include "object/edit.h"

/* For one attempt. Starts zeroed, which stands for nothing to inherit. */
struct inheritance {
    struct view predecessor;   /* its object is NULL if there is none */
    struct object *told;       /* what the server is to be told of, or NULL */
    mode_t closed_permissions; /* that the heir must not have */
};

/* Who may take the name, and the directory that has it. The objects must outlive the inheritance.
 */
struct succession {
    struct object *directory;
    struct object *replaced; /* has the name now, or NULL */
    struct object *vacating; /* was renamed away from it, or NULL */
    struct object *source;   /* the directory that the heir is renamed from, or NULL */
};

/* For a new object of this type and mode. Apply it to the edit that creates the object. */
MUST_CHECK int inherit_plan_new(struct inheritance *inheritance, struct succession succession,
                                mode_t mode);
/* For one that exists. This already seals it, so be in no queue. -EACCES if it cannot be sealed. */
MUST_CHECK int inherit_plan(struct inheritance *inheritance, struct succession succession,
                            struct object *heir);
bool inherit_passes_on_seals(const struct inheritance *inheritance);
MUST_CHECK int inherit_apply(struct inheritance *inheritance, struct edit *heir);
/* Adds to a staged transaction. It changes the current file. */
void inherit_tell_server(const struct inheritance *inheritance, struct nfs_call *call);
void inherit_close(struct inheritance *inheritance);

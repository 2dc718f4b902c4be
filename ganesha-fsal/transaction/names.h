/* The change of a name that commits a transaction. */
#pragma once

#include "ganesha-fsal/below.h"
#include "ganesha-fsal/journal/redo.h"

/* An object that takes part in the change. Both are references, or NULL. */
struct party {
    struct handle *object;
    struct handle *body; /* also NULL for the export's root and for a damaged object */
};

struct name_change {
    enum name_change_kind kind;
    struct party from; /* the directory that loses from_name */
    struct party to;   /* the directory that gains to_name */
    const char *from_name;
    const char *to_name;
    struct party subject; /* linked or renamed */
    struct party victim;  /* removed or replaced */

    /* For a creation. */
    struct state_t *open_state;
    fsal_openflags_t open_flags;
    struct fsal_attrlist *new_attrs; /* filled, unless NULL */
    struct handle *new_object;       /* a reference, after success */
};

void names_release(struct name_change *change);
/* Whether it gives a directory another parent. */
bool names_moves_directory(const struct name_change *change);

/* Finds the object that a rename replaces, and every party's body. Hold no lock. */
MUST_CHECK int names_resolve(struct name_change *change);
/* With the directories locked: -ECONFLICT if the names no longer lead to the same objects. */
MUST_CHECK int names_confirm(const struct name_change *change);
/* -ECONFLICT unless the name leads to the object, or with NULL to nothing. */
MUST_CHECK int names_check_leads_to(struct handle *directory, const char *name,
                                    const struct handle *expected);
/* -EEXIST if the directory has this name. */
MUST_CHECK int names_check_absent(struct handle *directory, const char *name);
/* -ENOTEMPTY if the directory holds anything but its body. */
MUST_CHECK int names_check_empty(struct handle *directory);
/* Links, removes or renames. A failure leaves everything as it was. */
MUST_CHECK int names_apply(const struct name_change *change);
/* After a crash: gives a parked body back to the victim, or removes it if that is NULL. */
MUST_CHECK int names_recover_parked(struct handle *parent, struct handle *victim);

/* Changes of attributes, alone or at the end of a call that changes a file's contents. */
#pragma once

#include "client-module/plain/operations.h"

/* A change, as SETATTR wants it. */
struct settings {
    unsigned fields;
    struct stat values;
};

/* The server keeps the ctime by itself, and the mtime too when the contents change. */
struct settings settings_of(const struct store_change *change, bool writes);
/* Sends them in a call of their own. */
MUST_CHECK int settings_apply(struct store *store, struct store_object *object,
                              const struct settings *settings);
/*
 * After a call with these settings has ended with this error, which it returns. A change may stand
 * for several system calls, so a refused owner must not take the rest along.
 */
MUST_CHECK int settings_salvage(struct store *store, struct store_object *object,
                                struct settings settings, int error);

/* Begins a call that fills edit->before. NULL if out of memory. */
struct nfs_call *edit_call(struct edit *edit, unsigned flags);
/* Ends it with the settings, and with what fills edit->after. */
void edit_call_end(struct nfs_call *call, struct edit *edit, const struct settings *settings);

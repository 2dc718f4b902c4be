/* The volume's side of struct store_ops, which says what each does. */
#pragma once

#include "client-module/volume/objects.h"

/* volume.c */
MUST_CHECK int volume_statfs(struct store *store, struct statvfs *out);

/* lookup.c */
MUST_CHECK int volume_lookup(struct store *store, struct store_object *directory, const char *name,
                             enum store_age age, struct store_found *out);
/* A lookup in which both the directory and the child were confirmed at since_ns or later. */
MUST_CHECK int lookup_since(struct object *directory, const char *name, int64_t since_ns,
                            struct store_found *out);

/* An entry whose object has failed verification. */
struct damage {
    mode_t type; /* zero if there is none */
    uint8_t id[OBJECT_ID_BYTES];
    bool is_missing; /* the server has nothing under its stored name */
};

/* The same, and with STORE_DAMAGED tells whether that was why. */
MUST_CHECK int lookup_or_damage(struct object *directory, const char *name, int64_t since_ns,
                                struct store_found *out, struct damage *damage);

/* preload.c */
void volume_preload(struct store *store, struct store_object *directory,
                    const struct store_entry *entries, size_t count);

/* listing.c */
MUST_CHECK int volume_list(struct store *store, struct store_object *directory, uint64_t cookie,
                           struct store_listing *out);

/* A cookie is an entry's position without its last bit. */
static inline uint64_t position_of_cookie(uint64_t cookie)
{
    return cookie << 1;
}

/* names.c */
MUST_CHECK int volume_make(struct store *store, struct store_object *directory, const char *name,
                           const struct store_new *what, struct store_found *out);
MUST_CHECK int volume_link(struct store *store, struct store_object *object,
                           struct store_object *directory, const char *name);
MUST_CHECK int volume_remove(struct store *store, struct store_object *directory, const char *name,
                             bool is_directory);
MUST_CHECK int volume_rename(struct store *store, struct store_object *from, const char *from_name,
                             struct store_object *to, const char *to_name, bool may_replace);

MUST_CHECK int volume_exchange(struct store *store, struct store_object *from,
                               const char *from_name, struct store_object *to, const char *to_name);

/* keep.c */
MUST_CHECK int volume_keep(struct store *store, struct store_object *file);

/* attributes.c */
MUST_CHECK int volume_getattr(struct store *store, struct store_object *object, enum store_age age,
                              struct store_attr *out);
MUST_CHECK int volume_access(struct store *store, struct store_object *object, int wanted);
MUST_CHECK int volume_readlink(struct store *store, struct store_object *object, char **out);
MUST_CHECK int volume_getxattr(struct store *store, struct store_object *object, enum store_age age,
                               const char *name, uint8_t **out, size_t *size);

/* read.c */
MUST_CHECK int volume_open_file(struct store *store, struct store_object *object,
                                struct store_open *open, bool will_read);
MUST_CHECK int volume_read(struct store *store, struct store_object *object, uint64_t offset,
                           size_t size, uint8_t *out, size_t *got);
MUST_CHECK int volume_seek(struct store *store, struct store_object *object, int whence,
                           uint64_t offset, uint64_t *out);

/* guard.c: asking for the value of KEY_GUARD, which changes the current file, and taking it in. */
void guard_add_question(struct nfs_call *call, struct object *object, struct span *value);
bool guard_says_rules(struct span value);
void guard_remember(struct object *object, struct span value);
/* Asks the server whether the object has rules now, or in a snapshot had them. */
MUST_CHECK int guard_ask(struct object *object, bool *guarded);
/* Asks the server whatever lease is held, and remembers the answer as an open does. */
MUST_CHECK int guard_refresh(struct object *object);
bool volume_was_writable(struct store *store, struct store_object *object, uint64_t offset,
                         size_t size);

/* write.c */
MUST_CHECK int volume_write(struct store *store, struct update *update, struct store_write *write);
MUST_CHECK int volume_sync(struct store *store, struct store_object *object);

/* resize.c */
MUST_CHECK int volume_change(struct store *store, struct store_object *object,
                             const struct store_change *change);
MUST_CHECK int volume_fallocate(struct store *store, struct store_object *object, int mode,
                                uint64_t offset, uint64_t length);

/* The members of struct store_ops that have files of their own. */
#pragma once

#include "client-module/plain/cache.h"
#include "client-module/store/update_queue.h"

/* A call that begins with the object's handle. NULL if out of memory. */
struct nfs_call *plain_call(struct store *store, struct store_object *object, unsigned flags);
/* The most that the export and the present session take in one WRITE. */
size_t plain_write_bytes(const struct plain *plain);

/* directory.c */

int plain_lookup(struct store *store, struct store_object *directory, const char *name,
                 enum store_age age, struct store_found *out);
int plain_list(struct store *store, struct store_object *directory, uint64_t cookie,
               struct store_listing *out);
void plain_preload(struct store *store, struct store_object *directory,
                   const struct store_entry *entries, size_t count);
int plain_create(struct store *store, struct store_object *directory, const char *name,
                 const struct store_new *what, struct store_found *out);
int plain_link(struct store *store, struct store_object *object, struct store_object *directory,
               const char *name);
int plain_remove(struct store *store, struct store_object *directory, const char *name,
                 bool is_directory);
int plain_rename(struct store *store, struct store_object *from, const char *from_name,
                 struct store_object *to, const char *to_name, bool may_replace);

/* change.c */

int plain_change(struct store *store, struct store_object *object,
                 const struct store_change *change);

/* write.c */

int plain_write(struct store *store, struct update *update, struct store_write *write);
int plain_sync(struct store *store, struct store_object *object);

/* file.c */

int plain_read(struct store *store, struct store_object *object, uint64_t offset, size_t size,
               uint8_t *out, size_t *got);
int plain_fallocate(struct store *store, struct store_object *object, int mode, uint64_t offset,
                    uint64_t length);
int plain_seek(struct store *store, struct store_object *object, int whence, uint64_t offset,
               uint64_t *out);

/* The inodes that the kernel knows, and their attributes as it should see them. */
#pragma once

#include "client-module/fuse/state.h"

struct node_table {
    _Atomic size_t baseline_copies; /* in all its files */

    pthread_mutex_t lock; /* guards what follows, every node, and the notifier */
    struct node *all;
    struct file *files;
    unsigned pins;
};

/* Gives the root its node too, which lasts as long as the mount. */
MUST_CHECK int node_table_new(struct mount *mount);
/* Frees every node, once the kernel has gone. */
void node_table_free(struct mount *mount);
/* While the table has a pin no node is freed, since an abandoned request may be using any. */
void node_table_pin(struct mount *mount);
void node_table_unpin(struct mount *mount);

struct node *node_of(struct mount *mount, fuse_ino_t id);
fuse_ino_t node_id(const struct mount *mount, const struct node *node);

void node_release(struct mount *mount, struct node *node, uint64_t count);
/* Records that a rename has moved the object. */
void node_moved(struct mount *mount, struct store_object *object, struct node *from,
                const char *from_name, struct node *to, const char *to_name);

/* Attributes with buffered changes applied, and owners as this mount shows them. */
MUST_CHECK int node_attr(struct mount *mount, struct node *node, enum store_age age,
                         struct store_attr *out);
double seconds_until(int64_t deadline_ns);

/* Turns what the store found into an entry, which counts as one lookup. Takes over the object. */
MUST_CHECK int node_entry(struct mount *mount, struct node *parent, const char *name,
                          const struct store_found *found, struct fuse_entry_param *out);
/* The same for a name that leads to something damaged. The kernel must ask again for anything. */
MUST_CHECK int node_stand_in(struct mount *mount, struct node *parent, const char *name,
                             mode_t type, struct fuse_entry_param *out);

/* A reference to the node's open file. NULL if there is none and make is false, or no memory. */
struct file *file_get(struct mount *mount, struct node *node, bool make);
void file_release(struct file *file);
DEFINE_AUTO(struct file, file_release)
/* Whether some handle with all of this access goes through the kernel's page cache. */
bool file_is_cached_for(struct file *file, int access);
/* Visits each open file, with no lock held. */
void file_each(struct mount *mount, void (*visit)(struct file *, void *), void *context);

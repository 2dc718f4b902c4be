/* The inodes that the kernel knows, and their attributes as it should see them. */
#pragma once

#include "client-module/fuse/state.h"

struct node *node_of(struct mount *mount, fuse_ino_t id);
fuse_ino_t node_id(const struct mount *mount, const struct node *node);

/* Gives the root its node, which lasts as long as the mount. */
MUST_CHECK int node_make_root(struct mount *mount);
void node_release(struct mount *mount, struct node *node, uint64_t count);
/* With the mount's lock: frees the nodes that were kept only for abandoned requests. */
void node_sweep(struct mount *mount);
/* Frees every node, once the kernel has gone. */
void node_release_all(struct mount *mount);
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

/* A reference to the node's open file. NULL if there is none and make is false, or out of memory.
 */
struct file *file_get(struct mount *mount, struct node *node, bool make);
void file_release(struct file *file);
DEFINE_AUTO(struct file, file_release)
/* Whether some handle with all of this access goes through the kernel's page cache. */
bool file_is_cached_for(struct file *file, int access);
/* Visits each open file, with no lock held. */
void file_each(struct mount *mount, void (*visit)(struct file *, void *), void *context);

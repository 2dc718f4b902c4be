/* Asking the server for the headers of a directory's children, one or many at a time. */
#pragma once

#include "client-module/volume/read/buckets.h"

/* What the server has under one stored name. */
struct probe {
    struct nfs_fh fh;
    struct span header;
};

void probe_add(struct nfs_call *call, const struct nfs_fh *directory, const struct dir_name *name,
               struct probe *out);
/* -ESTALE if the probe found some other object, and a verdict if it found a forgery. */
MUST_CHECK int probe_adopt(struct object *directory, const struct dir_entry *entry,
                           const struct probe *probe, int64_t sent_ns, struct store_found *out);
/* VERDICT_NOT_AT_HAND unless the child's header is cached, and was confirmed at since_ns or later.
 */
MUST_CHECK int probe_cache(struct object *directory, const struct dir_entry *entry,
                           int64_t since_ns, struct store_found *out);

/* Calls in flight together. Starts zeroed. */
struct preload {
    struct object *directory;
    struct preload_call *calls;
};

/* Probes for those entries that were not confirmed at since_ns or later. They must stay. */
void preload_start(struct preload *preload, const struct view *view,
                   const struct dir_entry *entries, size_t count, int64_t since_ns);
/* Takes in the answers. Failures are left for a real lookup to meet and explain. */
void preload_finish(struct preload *preload);

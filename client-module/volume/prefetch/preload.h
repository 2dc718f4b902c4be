/* Asking the server for the headers of a directory's children, one or many at a time. */
#pragma once

#include "client-module/volume/read/buckets.h"

/* What the server has under one stored name. */
struct probe {
    struct lease_request lease; /* the caller sets it */
    struct nfs_fh fh;
    struct span header;
};

void probe_add(struct nfs_call *call, const struct nfs_fh *directory, const struct dir_name *name,
               struct probe *out);
/* -ESTALE if the probe found some other object, and a verdict if it found a forgery. */
MUST_CHECK int probe_adopt(struct object *directory, const struct dir_entry *entry,
                           struct probe *probe, int64_t sent_ns, struct store_found *out);
/* VERDICT_NOT_AT_HAND unless the child's header is cached, and was confirmed at since_ns or later.
 */
MUST_CHECK int probe_cache(struct object *directory, const struct dir_entry *entry,
                           int64_t since_ns, struct store_found *out);

/* What to ask for ahead of a program: write leases if it is removing one thing after another. */
enum lease_wish preload_wish(struct volume *volume);
/* A program is removing this entry. In a burst, leases it along with those that follow it. Blocks.
 */
void preload_for_removal(struct object *directory, const char *name);

/* Calls in flight together. Starts zeroed, but for the wish. */
struct preload {
    enum lease_wish wish;
    struct object *directory;
    struct preload_call *calls;
};

/*
 * Probes for those entries that were not confirmed at since_ns or later, or lack the write lease
 * that is wished for. They must stay.
 */
void preload_start(struct preload *preload, const struct view *view,
                   const struct dir_entry *entries, size_t count, int64_t since_ns);
/* Takes in the answers. Failures are left for a real lookup to meet and explain. */
void preload_finish(struct preload *preload);

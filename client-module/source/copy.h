/* An object in a copy of a server's folder as a source. Anything may have been planted there. */
#pragma once

#include "client-module/source/logged.h"
#include "client-module/source/source.h"
#include "common/descent.h"

/* A stored file or directory. A snapshot may have one that the live volume has not. */
struct copy_node {
    int fd; /* or else why there is none */
    bool is_directory;
    int64_t id; /* in the catalog of snapshots; or zero */
};

#define COPY_NODE_CLOSED ((struct copy_node){.fd = -ENOENT})

void copy_node_close(struct copy_node *node);

struct copy_source;

/* The volume in a copy at one time: as it is, or as a snapshot has it. */
struct copy_tree {
    /* -EMEDIUMTYPE for neither a file nor a directory. *out changes only on success. */
    int (*find)(struct copy_tree *tree, struct copy_node directory, const char *name,
                struct copy_node *out);
    int (*list)(struct copy_tree *tree, struct copy_node directory, struct dir_names *out);
    /* These two return a size. The header's buffer has HEADER_BYTES_MAX. */
    int (*read_header)(struct copy_source *copy, uint8_t *out);
    /* It may give fewer bytes than there are, as pread may. */
    ssize_t (*read_body)(const struct copy_source *copy, uint8_t *out, size_t size, off_t offset);
};

extern struct copy_tree copy_live_tree;

struct copy_source {
    struct source source;
    struct copy_tree *tree;
    struct copy_node node;
    int body; /* the live one, or why there is none; for a file, the node's own */
    const struct logged_write *writes; /* where else its pages and blocks may be */
    bool is_header_saved;              /* for a snapshot, so the live object has changed since */
    uint8_t *buffer;
};

#define COPY_SOURCE_CLOSED ((struct copy_source){.node = COPY_NODE_CLOSED, .body = -ENOENT})

/* What is amiss with its body shows when that is read. Needs closing even after a failure. */
MUST_CHECK int copy_source_open(struct copy_tree *tree, struct copy_node directory,
                                const char *name, struct copy_source *out);
void copy_source_close(struct copy_source *copy);

/* As pread, with a negative errno. It passes on one that is given in place of the descriptor. */
MUST_CHECK ssize_t copy_read_file(int fd, uint8_t *out, size_t size, off_t offset);

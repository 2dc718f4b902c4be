/*
 * The server's files as they are, whatever the entries say. Nothing here enters the volume's table
 * of objects, because a misplaced file may have the id of a sound one.
 */
#pragma once

#include "client-module/volume/objects.h"
#include "format/stage.h"
#include "object/edit.h"

/* Something has changed since it was judged, so the judgment no longer holds. */
#define REPAIR_CHANGED (-EBUSY)
/* The server could not read it. That may pass, so it proves no damage. */
#define REPAIR_UNREADABLE (-EREMOTEIO)
/* Its object may lie in a place that the server failed to show. */
#define REPAIR_UNSEARCHED (-ECOMM)
/* What lies under one stored name. Starts zeroed. */
struct stored_file {
    struct nfs_fh fh;
    struct stat stat; /* the server's */
    bool has_header;
    bool is_retired;              /* it has no version, since its epoch is retired */
    uint8_t digest[DIGEST_BYTES]; /* of the header; zeros if there is none */
    struct version *version;      /* NULL unless that is authentic, and of the stored type */
};

/* With no name it probes the handle itself. -ENOENT only if the server says that nothing is there.
 */
MUST_CHECK int stored_probe(struct volume *volume, const struct nfs_fh *fh, const char *name,
                            struct stored_file *out);
void stored_clear(struct stored_file *probe);
bool stored_is(const struct stored_file *probe, const uint8_t id[OBJECT_ID_BYTES], mode_t type);
bool stored_is_mine(struct volume *volume, const struct stored_file *probe);
/* For one with no header: returns 1 if the server counts it as the caller's. */
MUST_CHECK int stored_ask_owned(struct volume *volume, const struct stored_file *probe);
/* Only for an object whose id no other in the volume has. */
MUST_CHECK int stored_adopt(struct volume *volume, const struct stored_file *probe,
                            struct object **out);

/* Gives each name but the reserved ones. A result other than zero ends it, and is returned. */
MUST_CHECK int stored_list(struct volume *volume, const struct nfs_fh *directory,
                           int (*visit)(void *context, const char *name), void *context);

/* Makes the edit's generation later than any that a client can have seen of its object. */
MUST_CHECK int stored_leap(struct volume *volume, struct edit *edit);
/*
 * Gives a directory an empty body, and probes it again. The old body becomes a stray in it.
 * id is NULL for a random one. xattr may be NULL.
 */
MUST_CHECK int stored_renew(struct volume *volume, struct stored_file *directory, const uint8_t *id,
                            const struct store_xattr *xattr);
/* For a new object of the caller's, made now. mode includes the type. */
struct store_new stored_new(mode_t mode);

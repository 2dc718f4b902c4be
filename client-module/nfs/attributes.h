/* File attributes on the wire (RFC 8881 section 5). */
#pragma once

#include "client-module/nfs/compound.h"
#include "client-module/nfs/ordinary.h"

/* Every attribute that we use has a number under 64. */
#define ATTRIBUTE(name) (UINT64_C(1) << FATTR4_##name)

#define ATTRIBUTES_OF_STAT                                                                         \
    (ATTRIBUTE(TYPE) | ATTRIBUTE(CHANGE) | ATTRIBUTE(SIZE) | ATTRIBUTE(FILEID) | ATTRIBUTE(MODE) | \
     ATTRIBUTE(NUMLINKS) | ATTRIBUTE(OWNER) | ATTRIBUTE(OWNER_GROUP) | ATTRIBUTE(RAWDEV) |         \
     ATTRIBUTE(SPACE_USED) | ATTRIBUTE(TIME_ACCESS) | ATTRIBUTE(TIME_METADATA) |                   \
     ATTRIBUTE(TIME_MODIFY))

/* Room for the attributes that one operation sets. */
struct attribute_buffer {
    u_int words[2];
    uint8_t values[128];
};

/* The results of these two borrow from words and buffer. */
nfs4_bitmap attributes_bitmap(uint64_t mask, u_int words[2]);
nfs4_attributes attributes_encode(unsigned fields, const struct stat *values,
                                  struct attribute_buffer *buffer);

/* Reads a bitmap that is of no interest. */
MUST_CHECK int attributes_skip_bitmap(struct reader *in);
/* Reads ATTRIBUTES_OF_STAT, and the handle too if fh is not NULL. */
MUST_CHECK int attributes_read_stat(struct reader *in, struct nfs_attr *out, struct nfs_fh *fh);

nfs4_type attributes_type(mode_t mode);

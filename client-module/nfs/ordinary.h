/* The operations that only an ordinary export needs. The rules of call.h apply. */
#pragma once

#include "client-module/nfs/call.h"

enum nfs_setting {
    NFS_SET_MODE = 1,
    NFS_SET_UID = 2,
    NFS_SET_GID = 4,
    NFS_SET_SIZE = 8,
    NFS_SET_ATIME = 16,
    NFS_SET_MTIME = 32,
};

/* Sets the given fields. A time with UTIME_NOW is the server's present. */
void nfs_setattr(struct nfs_call *call, unsigned fields, const struct stat *values);
/* Ends the call with NFS_CONFLICT if the file has another size. */
void nfs_verify_size(struct nfs_call *call, off_t size);

/* Zero where the server states none. */
struct nfs_limits {
    uint64_t file_bytes;
    uint64_t write_bytes;
    uint32_t lease_s;
};

void nfs_limits(struct nfs_call *call, struct nfs_limits *out);

/* Makes anything but a regular file, as nfs_mkdir does. mode includes the type. */
void nfs_mknod(struct nfs_call *call, const char *name, mode_t mode, dev_t rdev,
               const char *target);
/* The target has no NUL. */
void nfs_readlink(struct nfs_call *call, struct span *out);

/*
 * Needs a file that an earlier call has opened: Ganesha ignores a SEEK with the anonymous stateid,
 * and Linux's nfsd refuses the current one. If the server loses the open first, the call finishes
 * with no error and with no operation having succeeded.
 */
void nfs_seek(struct nfs_call *call, const struct nfs_open *open, uint64_t offset, bool hole,
              uint64_t *out);
/*
 * A WRITE of which the server may take only the first bytes, but at least one. A call holds one at
 * most, because Linux's nfsd stores the wrong bytes for any after the first.
 */
void nfs_write_some(struct nfs_call *call, uint64_t offset, struct span data, size_t *taken);

struct nfs_entry {
    uint64_t cookie; /* above 2 */
    char name[256];  /* not empty, "." or "..", and with no slash */
    struct nfs_fh fh;
    struct nfs_attr attr;
};

struct nfs_entries {
    struct reader rest;
    size_t count;
    bool at_end; /* of the directory; never false with a count of zero */
};

void nfs_readdir(struct nfs_call *call, uint64_t cookie, struct nfs_entries *out);
/* Takes the next of entries->count. */
MUST_CHECK int nfs_entries_next(struct nfs_entries *entries, struct nfs_entry *out);

/*
 * One COMPOUND. Add operations, run it, then read the results from the places that were named.
 * Adding never fails: running reports -ENOMEM, or -E2BIG past the session's limits.
 *
 * Arguments are copied, except the bytes of a WRITE, which must stay until the call has finished.
 * Spans in results last until the call is freed. One thread at a time per call.
 */
#pragma once

#include "client-module/nfs/client.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>

enum {
    NFS_CALL_OPS_MAX = 99,                  /* after the SEQUENCE that every call begins with */
    NFS_CALL_PAYLOAD_MAX = 3 * 1024 * 1024, /* READ or WRITE bytes in one call */
    NFS_FH_BYTES_MAX = 128,
    NFS_VERIFIER_BYTES = 8,
};

/* How FSAL_RTP's refusal of a stale transaction, NFS4ERR_BAD_RANGE, is returned. */
#define NFS_CONFLICT (-ERESTART)

struct nfs_fh {
    uint8_t size;
    uint8_t data[NFS_FH_BYTES_MAX];
};

struct nfs_attr {
    struct stat stat;
    uint64_t change;
};

enum nfs_call_flag {
    NFS_CALL_CHUNKS = 1, /* READ and WRITE payloads are ciphertext, and may pass unwrapped */
    NFS_CALL_ONCE = 2,   /* have the server cache the reply, for a call that is unsafe to repeat */
    /*
     * It waits behind no other call, and gives -EAGAIN for DELAY and GRACE. The server may hold it,
     * so it is left out of the client's counts and times.
     */
    NFS_CALL_URGENT = 4,
    /* The server would hold it until the writes before it have come, so it stays behind them. */
    NFS_CALL_FOLLOWS = 8,
    /* It gives -ECANCELED if its thread's demand (common/demand.h) is dropped before it is sent. */
    NFS_CALL_DROPPABLE = 16,
};

/* What the server's session allows in one call. A new session may allow less. */
struct nfs_call_limits {
    unsigned ops;
    size_t payload_bytes; /* a multiple of 4 KiB */
};

struct nfs_call_limits nfs_client_call_limits(struct nfs_client *client);

/* When a thread's new calls give -ETIMEDOUT, on any mount. */
enum nfs_patience {
    NFS_AS_MOUNTED,
    NFS_UNTIL_AWAY, /* as soon as the server is away (client.h) */
    NFS_NO_CALLS,   /* at once, and none is sent */
};

/* For the rest of the scope. */
#define NFS_PATIENCE(wanted)                                                                       \
    SCOPED(nfs_patience_restore)                                                                   \
    __attribute__((unused)) const enum nfs_patience patience_ = nfs_patience_set(wanted)

enum nfs_patience nfs_patience_now(void);
/* Gives what it was. */
enum nfs_patience nfs_patience_set(enum nfs_patience wanted);
void nfs_patience_restore(const enum nfs_patience *before);

struct nfs_call;
struct nfs_open; /* open.h */

/* NULL if out of memory. */
struct nfs_call *nfs_call_new(struct nfs_client *client, unsigned flags);
/* Waits first, if the call was sent and has not finished. */
void nfs_call_free(struct nfs_call *call);
DEFINE_AUTO(struct nfs_call, nfs_call_free)

/*
 * Sending returns once the call is on its way, so one thread may send any number before it waits
 * for the first. Waiting returns zero or the errno for the first operation that failed. It
 * repeats the whole call on DELAY, GRACE, or the loss of the connection or session.
 */
void nfs_call_send(struct nfs_call *call);
MUST_CHECK int nfs_call_wait(struct nfs_call *call);
MUST_CHECK int nfs_call_run(struct nfs_call *call);

/* Operations added so far, and how many of them succeeded. */
unsigned nfs_call_added(const struct nfs_call *call);
unsigned nfs_call_succeeded(const struct nfs_call *call);
/* Whether an earlier transmission may have been executed, and its reply lost. */
bool nfs_call_repeated(const struct nfs_call *call);
/* Whether the call's last READ or SEEK reached the end of the file. */
bool nfs_call_at_eof(const struct nfs_call *call);

void nfs_putrootfh(struct nfs_call *call);
void nfs_putfh(struct nfs_call *call, const struct nfs_fh *fh);
void nfs_getfh(struct nfs_call *call, struct nfs_fh *out);
void nfs_savefh(struct nfs_call *call);
void nfs_restorefh(struct nfs_call *call);
void nfs_lookup(struct nfs_call *call, const char *name);
/* Takes and gives R_OK, W_OK and X_OK. */
void nfs_access(struct nfs_call *call, int wanted, int *granted);
void nfs_getattr(struct nfs_call *call, struct nfs_attr *out);
void nfs_statfs(struct nfs_call *call, struct statvfs *out);

/* A missing key is -ENODATA. */
void nfs_getxattr(struct nfs_call *call, const char *key, struct span *out);
void nfs_setxattr(struct nfs_call *call, const char *key, struct span value);

/*
 * I/O uses the anonymous stateid. WRITEs are unstable, and a short one is -EIO. An ordinary export
 * takes nfs_write_some (ordinary.h) instead.
 */
void nfs_read(struct nfs_call *call, uint64_t offset, uint32_t count, struct span *out);
void nfs_write(struct nfs_call *call, uint64_t offset, const struct iovec *pieces, size_t count);
void nfs_allocate(struct nfs_call *call, uint64_t offset, uint64_t length);
void nfs_deallocate(struct nfs_call *call, uint64_t offset, uint64_t length);
void nfs_commit(struct nfs_call *call);
/* The write verifier from the call's last WRITE or COMMIT. False if it had none. */
bool nfs_call_verifier(const struct nfs_call *call, uint8_t out[NFS_VERIFIER_BYTES]);

/* These make the new object the current one. A name that exists is -EEXIST. */
void nfs_mkdir(struct nfs_call *call, const char *name, mode_t mode);
/* One operation, OPEN. Follow it with nfs_open_getfh or nfs_close_current (open.h). */
void nfs_create(struct nfs_call *call, const char *name, mode_t mode, struct nfs_open *open);

void nfs_remove(struct nfs_call *call, const char *name);
/* From the saved directory to the current one. */
void nfs_rename(struct nfs_call *call, const char *from, const char *to);
/* The saved object, into the current directory. */
void nfs_link(struct nfs_call *call, const char *name);

/* The inside of a call: its encoded operations, and the decoding of its reply. */
#pragma once

#include "client-module/nfs/call.h"
#include "client-module/nfs/flow.h"
#include "client-module/nfs/nfs4.h"
#include "common/demand.h"
#include "common/pool.h"
#include "rpcsec_gss/client.h"
#include "rpcsec_gss/message.h"

#define XDR_OF(type) ((xdrproc_t)xdr_##type)

enum {
    NFS_PROCEDURE_COMPOUND = 1,
    NFS_NO_SLOT = -1,
};

/* Flags of a call, beyond enum nfs_call_flag. */
enum {
    /* The state manager's: passes during a recovery, and fails rather than wait for one. */
    NFS_CALL_RECOVERY = 0x100,
    /* Nobody waits for it, and it is freed when it finishes. */
    NFS_CALL_DETACHED = 0x200,
    /* Has no SEQUENCE. */
    NFS_CALL_SESSIONLESS = 0x400,
    /* Overrides NFS_CALL_ONCE: Ganesha cannot replay a READ or a READDIR from its cache. */
    NFS_CALL_UNCACHEABLE = 0x800,
    /* Was made by a thread that does not wait for a server which is away. */
    NFS_CALL_IMPATIENT = 0x1000,
    /* A lone SEQUENCE, whose round trip is the path's and not the server's disk's. */
    NFS_CALL_PROBE = 0x2000,
};

struct nfs_op;

/* Reads a result. Runs again, on any thread, for each reply to a call that is repeated. */
typedef int nfs_decoder(struct nfs_call *call, const struct nfs_op *op, struct rpc_reply *reply);

struct nfs_op {
    nfs4_opcode opcode;
    nfs_decoder *decode;        /* for NFS4_OK; NULL if nothing follows the status */
    nfs_decoder *decode_denial; /* for NFS4ERR_DENIED; may be NULL */
    void *out;
    void *subject; /* the open or locker that the result belongs to */
    uint32_t asked;
};

enum nfs_call_phase {
    CALL_NEW,
    CALL_QUEUED,
    CALL_IN_FLIGHT,
    CALL_ARRIVED, /* for its waiter to take the reply */
    CALL_TAKING_REPLY,
    CALL_FINISHED,
};

/* What the latest reply said. */
struct nfs_outcome {
    bool sequenced; /* the server took the slot's sequence id */
    nfs4_sequence_result sequence;
    uint32_t status;
    unsigned succeeded;
    bool at_eof;
    bool has_verifier;
    nfs4_verifier verifier;
};

struct nfs_call {
    struct job job; /* to send it, and then to take its reply. First, so that it is the call */
    struct nfs_client *client;
    unsigned flags;
    struct demand demand;
    int error; /* from adding, and at last the result */
    uint8_t *encoded;
    size_t encoded_size;
    size_t encoded_capacity;
    unsigned op_count;
    unsigned payload_count;
    size_t payload_bytes;

    /*
     * For calls with stateids, which recovery replaces: adds the operations, each time the call
     * takes a slot. If it adds none, the call finishes unsent.
     */
    int (*compose)(struct nfs_call *call, void *context);
    void *context;
    uint64_t only_in_epoch; /* if not zero, the call finishes unsent in any other */

    /* These belong to whichever thread sends the call, or takes its reply. */
    uint64_t epoch;
    bool is_replay;
    nfs4_sequence_args sequence;
    struct rpc_call *rpc;
    struct nfs_outcome outcome;

    /* Under the client's lock. */
    enum nfs_call_phase phase;
    pthread_cond_t changed;
    struct nfs_call *prev, *next;
    uint64_t serial;
    struct nfs_link *link;
    int slot;
    unsigned awaited; /* of two events: the sender's return and the reply */
    bool sending;     /* a thread is in rpc_call_send, and may be waiting there for room */
    bool ordered;     /* its sender went on, so later calls must not overtake it */
    bool has_waiter;
    bool reply_lost; /* on the slot that it holds */
    bool repeated;
    int abandoned; /* the error to finish with, instead of trying again */
    unsigned delays;
    unsigned refusals; /* of its slot or session */
    int64_t started_ns;
    int64_t due_ns;
    int64_t sent_ns;
    int64_t arrived_ns;
    struct flow_load load;

    struct nfs_op ops[NFS_CALL_OPS_MAX];
    struct rpc_payload payloads[NFS_CALL_OPS_MAX];
};

static inline bool is_urgent(const struct nfs_call *call)
{
    return call->flags & NFS_CALL_URGENT;
}

/* encode is NULL for an operation with no arguments. */
void compound_add(struct nfs_call *call, struct nfs_op op, xdrproc_t encode, const void *arguments);
/* Gives the operation that was just added the bytes of its final opaque. */
void compound_attach(struct nfs_call *call, const struct iovec *pieces, size_t count);
/* Makes the call fail when it is run, unless it already will. */
void compound_fail(struct nfs_call *call, int error);
/* Forgets every operation. */
void compound_clear(struct nfs_call *call);
/* Frees a call that is not in progress. */
void compound_free(struct nfs_call *call);

/* Completes the encoding with call->sequence. The request borrows from the call. */
struct rpc_request compound_request(struct nfs_call *call);
/* Fills call->outcome and the results. Fails only if the reply is unacceptable. */
MUST_CHECK int compound_decode(struct nfs_call *call, struct rpc_reply *reply);
/* Whether an operation succeeded that would give another result the second time. */
bool compound_took_effect(const struct nfs_call *call);

/* The one place where an NFS status becomes zero or a negative errno. */
int nfs_errno(uint32_t status);

/* Pointers in *out that are NULL get capped allocations; the others must have room for the cap. */
MUST_CHECK int reader_xdr(struct reader *in, xdrproc_t decode, void *out);
MUST_CHECK int reader_handle(struct reader *in, struct nfs_fh *out);
void writer_xdr(struct writer *out, xdrproc_t encode, const void *value);

/* Stands for the stateid that the previous operation returned (RFC 8881 section 8.2.3). */
#define NFS_CURRENT_STATEID ((nfs4_stateid){.seqid = 1})

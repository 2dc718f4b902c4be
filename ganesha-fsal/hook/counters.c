#include "ganesha-fsal/compat.h"

#include "common/clock.h"
#include "common/metrics_socket.h"
#include "ganesha-fsal/hook/counters.h"
#include "ganesha-fsal/hook/service/compound.h"
#include "ganesha-fsal/hook/service/service.h"

/* A COMPOUND is of the last kind that any of its operations has. */
enum kind {
    KIND_OTHER,
    KIND_READ,
    KIND_CHANGE,
    KINDS
};

static const char *const kind_names[KINDS] = {"other", "read", "change"};

/* By opcode. Those without a name are counted at 0, which is no opcode. */
static const struct {
    const char *name;
    enum kind kind;
} operations[] = {
    [0] = {"other", KIND_OTHER},
    [NFS4_OP_ACCESS] = {"access", KIND_OTHER},
    [NFS4_OP_CLOSE] = {"close", KIND_OTHER},
    [NFS4_OP_COMMIT] = {"commit", KIND_CHANGE},
    [NFS4_OP_CREATE] = {"create", KIND_CHANGE},
    [NFS4_OP_GETATTR] = {"getattr", KIND_OTHER},
    [NFS4_OP_GETFH] = {"getfh", KIND_OTHER},
    [NFS4_OP_LINK] = {"link", KIND_CHANGE},
    [NFS4_OP_LOCK] = {"lock", KIND_OTHER},
    [NFS4_OP_LOCKT] = {"lockt", KIND_OTHER},
    [NFS4_OP_LOCKU] = {"locku", KIND_OTHER},
    [NFS4_OP_LOOKUP] = {"lookup", KIND_OTHER},
    [NFS4_OP_OPEN] = {"open", KIND_OTHER},
    [NFS4_OP_PUTFH] = {"putfh", KIND_OTHER},
    [NFS4_OP_PUTROOTFH] = {"putrootfh", KIND_OTHER},
    [NFS4_OP_READ] = {"read", KIND_READ},
    [NFS4_OP_READDIR] = {"readdir", KIND_READ},
    [NFS4_OP_READLINK] = {"readlink", KIND_READ},
    [NFS4_OP_REMOVE] = {"remove", KIND_CHANGE},
    [NFS4_OP_RENAME] = {"rename", KIND_CHANGE},
    [NFS4_OP_RESTOREFH] = {"restorefh", KIND_OTHER},
    [NFS4_OP_SAVEFH] = {"savefh", KIND_OTHER},
    [NFS4_OP_SETATTR] = {"setattr", KIND_CHANGE},
    [NFS4_OP_WRITE] = {"write", KIND_CHANGE},
    [NFS4_OP_EXCHANGE_ID] = {"exchange_id", KIND_OTHER},
    [NFS4_OP_CREATE_SESSION] = {"create_session", KIND_OTHER},
    [NFS4_OP_DESTROY_SESSION] = {"destroy_session", KIND_OTHER},
    [NFS4_OP_SEQUENCE] = {"sequence", KIND_OTHER},
    [NFS4_OP_RECLAIM_COMPLETE] = {"reclaim_complete", KIND_OTHER},
    [NFS4_OP_ALLOCATE] = {"allocate", KIND_CHANGE},
    [NFS4_OP_DEALLOCATE] = {"deallocate", KIND_CHANGE},
    [NFS4_OP_SEEK] = {"seek", KIND_OTHER},
    [NFS4_OP_GETXATTR] = {"getxattr", KIND_OTHER},
    [NFS4_OP_SETXATTR] = {"setxattr", KIND_CHANGE},
    [NFS4_OP_LISTXATTR] = {"listxattrs", KIND_OTHER},
    [NFS4_OP_REMOVEXATTR] = {"removexattr", KIND_CHANGE},
};

/* The last stands for all the rest. */
static const struct {
    nfsstat4 status;
    const char *name;
} errors[] = {
    {NFS4ERR_ACCESS, "ACCESS"},
    {NFS4ERR_BAD_RANGE, "BAD_RANGE"},
    {NFS4ERR_BADSESSION, "BADSESSION"},
    {NFS4ERR_DELAY, "DELAY"},
    {NFS4ERR_DQUOT, "DQUOT"},
    {NFS4ERR_EXIST, "EXIST"},
    {NFS4ERR_GRACE, "GRACE"},
    {NFS4ERR_IO, "IO"},
    {NFS4ERR_NOENT, "NOENT"},
    {NFS4ERR_NOSPC, "NOSPC"},
    {NFS4ERR_PERM, "PERM"},
    {NFS4ERR_ROFS, "ROFS"},
    {NFS4ERR_SERVERFAULT, "SERVERFAULT"},
    {NFS4ERR_STALE, "STALE"},
    {NFS4ERR_WRONGSEC, "WRONGSEC"},
    {NFS4_OK, "other"},
};

static const char *const refusal_names[] = {
    [HOOK_REFUSAL_MODE] = "mode",
    [HOOK_REFUSAL_BLOCK_ACL] = "block_acl",
    [HOOK_REFUSAL_NO_POLICY] = "policy_unavailable",
    [HOOK_REFUSAL_MEMBERSHIP] = "membership",
    [HOOK_REFUSAL_ROLE] = "role",
};

static struct {
    _Atomic uint64_t counters[COUNTER_KINDS];
    _Atomic uint64_t operations[COUNT_OF(operations)];
    _Atomic uint64_t failures[COUNT_OF(operations)];
    _Atomic uint64_t errors[COUNT_OF(errors)];
    _Atomic uint64_t refusals[COUNT_OF(refusal_names)];
    struct histogram durations[KINDS];
    atomic_bool read_only;
    time_t started; /* set before the socket opens */
} counts;

void counters_add(enum counter counter, uint64_t amount)
{
    counter_add(&counts.counters[counter], amount);
}

uint64_t counters_get(enum counter counter)
{
    return counts.counters[counter];
}

/* The sweeper in connections.c logs them. */
void counters_note_no_descriptor(void)
{
    counters_add(COUNTER_NO_DESCRIPTOR, 1);
}

void counters_note_read_only(void)
{
    counts.read_only = true;
}

static size_t place_of(const nfs_resop4 *result)
{
    const size_t opcode = result->resop;

    return opcode < COUNT_OF(operations) && operations[opcode].name ? opcode : 0;
}

static void note_error(const struct req_op_context *context, nfsstat4 status)
{
    size_t place = 0;

    while (place < COUNT_OF(errors) - 1 && errors[place].status != status)
        place++;
    counter_add(&counts.errors[place], 1);
    if (status == NFS4ERR_ACCESS || status == NFS4ERR_PERM) {
        const struct hook_request *request = service_request(context);

        counter_add(&counts.refusals[request ? request->refusal : HOOK_REFUSAL_MODE], 1);
    }
}

void counters_note_reply(struct svc_req *req)
{
    const COMPOUND4res *results = compound_results(req);
    const struct req_op_context *context = &nfs_request_of(req)->op_context;
    enum kind kind = KIND_OTHER;
    struct timespec now;
    size_t place = 0;

    if (!results)
        return;
    for (u_int i = 0; i < results->resarray.resarray_len; i++) {
        place = place_of(&results->resarray.resarray_val[i]);
        kind = MAX(kind, operations[place].kind);
        counter_add(&counts.operations[place], 1);
    }
    /* A COMPOUND stops at its first failure. */
    if (results->status != NFS4_OK) {
        counter_add(&counts.failures[place], results->resarray.resarray_len > 0);
        note_error(context, results->status);
    }
    clock_gettime(CLOCK_REALTIME, &now); /* the clock that Ganesha stamps a request with */
    histogram_add(&counts.durations[kind], (now.tv_sec - context->start_time.tv_sec) * NS_PER_S +
                                               now.tv_nsec - context->start_time.tv_nsec);
}

static void write_by_operation(struct metrics *metrics, const _Atomic uint64_t *values)
{
    for (size_t i = 0; i < COUNT_OF(operations); i++)
        if (operations[i].name)
            metrics_sample(metrics, operations[i].name, values[i]);
}

static void write_requests(struct metrics *metrics)
{
    metrics_family(metrics, "rtnfs_server_operations_total", "operation",
                   "NFS operations answered.");
    write_by_operation(metrics, counts.operations);
    metrics_family(metrics, "rtnfs_server_operation_errors_total", "operation",
                   "NFS operations that failed.");
    write_by_operation(metrics, counts.failures);
    metrics_family(metrics, "rtnfs_server_errors_total", "error",
                   "Requests that failed, by NFS4ERR status.");
    for (size_t i = 0; i < COUNT_OF(errors); i++)
        metrics_sample(metrics, errors[i].name, counts.errors[i]);
    metrics_histogram_family(metrics, "rtnfs_server_request_duration_seconds", "kind",
                             "Time taken to execute a COMPOUND.");
    for (size_t i = 0; i < KINDS; i++)
        metrics_histogram(metrics, kind_names[i], &counts.durations[i]);
    metrics_family(metrics, "rtnfs_server_denials_total", "reason", "Requests refused.");
    metrics_sample(metrics, "authentication", counts.counters[COUNTER_AUTHENTICATIONS_FAILED]);
    metrics_sample(metrics, "descriptors", counts.counters[COUNTER_NO_DESCRIPTOR]);
    for (size_t i = 0; i < COUNT_OF(refusal_names); i++)
        metrics_sample(metrics, refusal_names[i], counts.refusals[i]);
}

static uint64_t still_open(enum counter opened, enum counter closed)
{
    const uint64_t gone = counts.counters[closed];
    const uint64_t come = counts.counters[opened];

    return come - MIN(come, gone);
}

static void write_metrics(struct metrics *metrics, void *unused)
{
    const struct {
        const char *name;
        uint64_t value;
        const char *help;
    } singles[] = {
        {"rtnfs_server_start_time_seconds", counts.started, "When the NFS daemon began to serve."},
        {"rtnfs_server_read_only", counts.read_only,
         "1 once the redo log has failed to sync, and an export takes no more writes."},
        {"rtnfs_server_received_bytes_total", counts.counters[COUNTER_BYTES_RECEIVED],
         "Bytes of calls to the NFS port."},
        {"rtnfs_server_sent_bytes_total", counts.counters[COUNTER_BYTES_SENT],
         "Bytes of replies from the NFS port."},
        {"rtnfs_server_connections",
         still_open(COUNTER_CONNECTIONS_OPENED, COUNTER_CONNECTIONS_CLOSED),
         "Connections open to the NFS port."},
        {"rtnfs_server_accepted_connections_total", counts.counters[COUNTER_CONNECTIONS_OPENED],
         "Connections accepted."},
        {"rtnfs_server_dropped_connections_total", counts.counters[COUNTER_CONNECTIONS_DROPPED],
         "Connections closed for being idle, slow or over a limit."},
        {"rtnfs_server_contexts", still_open(COUNTER_CONTEXTS_OPENED, COUNTER_CONTEXTS_CLOSED),
         "Security contexts of rt-privacy that are held."},
        {"rtnfs_server_established_contexts_total", counts.counters[COUNTER_CONTEXTS_OPENED],
         "Security contexts of rt-privacy established."},
    };

    (void)unused;
    for (size_t i = 0; i < COUNT_OF(singles); i++)
        metrics_single(metrics, singles[i].name, singles[i].value, singles[i].help);
    write_requests(metrics);
}

/* Not as the library loads, since a Ganesha that puts itself in the background loses its threads.
 */
static void open_socket(void)
{
    counts.started = time(NULL);
    metrics_socket_serve(metrics_socket_listen(), write_metrics);
}

void counters_note_connection(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, open_socket);
    counters_add(COUNTER_CONNECTIONS_OPENED, 1);
}

/*
 * NFS replies: to each operation, and to the calls that make a session, reclaim and lock.
 * Input: a part that says what the client does, a step to a byte, and then a part for each reply.
 */
#include "client-module/nfs/engine.h"
#include "client-module/nfs/ordinary.h"
#include "fuzz/fuzz.h"
#include "fuzz/nfs_replies.h"

#include <fcntl.h>
#include <string.h>

/* Steps before STEP_RUN add an operation to the call that it runs. */
enum step {
    STEP_GETFH,
    STEP_ACCESS,
    STEP_GETATTR,
    STEP_STATFS,
    STEP_LIMITS,
    STEP_GETXATTR,
    STEP_READLINK,
    STEP_READ,
    STEP_READDIR,
    STEP_SEEK,
    STEP_WRITE,
    STEP_WRITE_SOME,
    STEP_COMMIT,
    STEP_SETATTR,
    STEP_MKDIR,
    STEP_RENAME,
    STEP_OPEN,
    STEP_OPEN_GETFH,
    STEP_CLOSE,
    STEP_RUN,
    STEP_ESTABLISH,
    STEP_LOCK,
    STEP_UNLOCK,
    STEP_TEST_LOCK,
    STEP_COUNT
};

enum {
    STEPS_MAX = 32,
    READ_BYTES = 64,
};

struct result {
    enum step step;
    union {
        struct nfs_fh fh;
        int granted;
        struct nfs_attr attr;
        struct statvfs space;
        struct nfs_limits limits;
        struct span bytes;
        struct nfs_entries entries;
        uint64_t offset;
        size_t taken;
    };
};

static const struct nfs_fh handle = {2, "fh"};
static struct reader replies;
static struct writer *recording; /* the seed that is being made, if any */

SUBSTITUTE(struct rpc_request, compound_request, struct nfs_call *call)
{
    if (recording) {
        const size_t start = recording->size;

        nfs_put_reply(recording, call);
        end_part(recording);
        replies = reader_of(span_of(recording->data + start, recording->size - start));
    }
    return REAL(compound_request)(call);
}

SUBSTITUTE(int, rpc_call_send, struct rpc_client *client, const struct rpc_request *request,
           struct rpc_call **out)
{
    (void)client;
    (void)out;
    touch(request->arguments);
    return 0;
}

SUBSTITUTE(int, rpc_call_wait, struct rpc_call *call, int64_t deadline_ns, struct rpc_reply *out)
{
    (void)call;
    (void)deadline_ns;
    if (!replies.rest.size)
        return RPC_BROKEN;
    const struct span reply = take_part(&replies);
    *out = (struct rpc_reply){reader_of(reply), .start = reply.data};
    return 0;
}

/* Stands for the threads that carry a call, and never repeats one. */
SUBSTITUTE(int, nfs_call_wait, struct nfs_call *call)
{
    struct rpc_reply reply;

    call->epoch = call->client->epoch;
    if (call->compose)
        TRY(call->compose(call, call->context));
    if (call->error || !call->op_count)
        return call->error;
    touch(compound_request(call).arguments);
    if (rpc_call_wait(NULL, 0, &reply) < 0)
        return -ETIMEDOUT;
    if (compound_decode(call, &reply) < 0)
        return -EIO;
    REQUIRE(call->outcome.succeeded <= call->op_count);
    REQUIRE(call->outcome.status || call->outcome.succeeded == call->op_count);
    REQUIRE(!call->outcome.status == !nfs_errno(call->outcome.status));
    return nfs_errno(call->outcome.status);
}

SUBSTITUTE(int, nfs_call_run, struct nfs_call *call)
{
    return nfs_call_wait(call);
}

SUBSTITUTE(void, nfs_call_send, struct nfs_call *call)
{
    (void)call;
}

SUBSTITUTE(bool, dispatch_detached, struct nfs_call *call)
{
    (void)call;
    return false;
}

static void add(struct nfs_call *call, struct nfs_open *open, struct result *out)
{
    switch (out->step) {
    case STEP_GETFH:
        return nfs_getfh(call, &out->fh);
    case STEP_ACCESS:
        return nfs_access(call, R_OK | X_OK, &out->granted);
    case STEP_GETATTR:
        return nfs_getattr(call, &out->attr);
    case STEP_STATFS:
        return nfs_statfs(call, &out->space);
    case STEP_LIMITS:
        return nfs_limits(call, &out->limits);
    case STEP_GETXATTR:
        return nfs_getxattr(call, "key", &out->bytes);
    case STEP_READLINK:
        return nfs_readlink(call, &out->bytes);
    case STEP_READ:
        return nfs_read(call, 0, READ_BYTES, &out->bytes);
    case STEP_READDIR:
        return nfs_readdir(call, 0, &out->entries);
    case STEP_SEEK:
        return nfs_seek(call, open, 0, true, &out->offset);
    case STEP_WRITE:
        return nfs_write(call, 0, &(struct iovec){"data", 4}, 1);
    case STEP_WRITE_SOME:
        return nfs_write_some(call, 0, span_of_text("data"), &out->taken);
    case STEP_COMMIT:
        return nfs_commit(call);
    case STEP_SETATTR:
        return nfs_setattr(call, NFS_SET_MODE, &(struct stat){0});
    case STEP_MKDIR:
        return nfs_mkdir(call, "name", 0);
    case STEP_RENAME:
        return nfs_rename(call, "from", "to");
    case STEP_OPEN:
        return nfs_open_current(call, open, &handle);
    case STEP_OPEN_GETFH:
        return nfs_open_getfh(call, open, &out->fh);
    default:
        return nfs_close_current(call);
    }
}

static void check_attributes(const struct stat *stat)
{
    REQUIRE(stat->st_mode & S_IFMT && stat->st_size >= 0 && stat->st_blocks >= 0);
    REQUIRE(stat->st_uid != (uid_t)-1 && stat->st_gid != (gid_t)-1);
    REQUIRE(stat->st_mtim.tv_nsec < NS_PER_S);
}

static void check_entries(struct nfs_entries *entries)
{
    struct nfs_entry entry;

    REQUIRE(entries->count || entries->at_end);
    for (size_t i = 0; i < entries->count; i++) {
        REQUIRE(nfs_entries_next(entries, &entry) == 0);
        REQUIRE(entry.cookie > 2 && entry.fh.size && entry.fh.size <= NFS_FH_BYTES_MAX);
        REQUIRE(*entry.name && !strchr(entry.name, '/') && strcmp(entry.name, "..") != 0);
        check_attributes(&entry.attr.stat);
    }
}

/* What call.h and ordinary.h promise their callers. */
static void check(struct result *result)
{
    const enum step step = result->step;

    if (step == STEP_GETFH)
        REQUIRE(result->fh.size && result->fh.size <= NFS_FH_BYTES_MAX);
    if (step == STEP_ACCESS)
        REQUIRE(!(result->granted & W_OK));
    if (step == STEP_GETATTR)
        check_attributes(&result->attr.stat);
    if (step == STEP_GETXATTR || step == STEP_READ)
        touch(result->bytes);
    if (step == STEP_READ)
        REQUIRE(result->bytes.size <= READ_BYTES);
    if (step == STEP_WRITE_SOME)
        REQUIRE(result->taken >= 1 && result->taken <= 4);
    if (step == STEP_READLINK)
        REQUIRE(result->bytes.size && !memchr(result->bytes.data, 0, result->bytes.size));
    if (step == STEP_READDIR)
        check_entries(&result->entries);
}

static int run_call(struct nfs_open *open, struct result *results, size_t count)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(open->client, 0);
    int error;

    for (size_t i = 0; i < count; i++)
        add(call, open, &results[i]);
    error = nfs_call_run(call);
    for (size_t i = 0; i < count && i < nfs_call_succeeded(call); i++)
        check(&results[i]);
    return error;
}

static int establish(struct nfs_client *client)
{
    struct fault fault = {0};

    TRY(explained(session_establish(client, &fault), &fault));
    REQUIRE(client->slot_count && client->slot_count <= NFS_SLOTS_MAX);
    REQUIRE(client->renewal_interval_ns > 0);
    return 0;
}

static int use_lock(struct nfs_open *open, enum step step, uint64_t first)
{
    struct nfs_lock lock = {1, step == STEP_UNLOCK ? F_UNLCK : F_WRLCK, first, first + 2};

    if (step != STEP_TEST_LOCK)
        return nfs_lock_set(open, &lock);
    TRY(nfs_lock_test(open, &lock));
    REQUIRE(lock.first <= lock.last && lock.last < INT64_MAX);
    return 0;
}

static int follow(struct span steps)
{
    struct nfs_client client = {
        .settings.host = "server",
        .link_count = 1,
        .links = {&(struct nfs_link){.rpc = scratch(1)}},
        .renewal_interval_ns = NS_PER_S,
        .epoch = 1,
    };
    AUTO(nfs_open_free) struct nfs_open *open = nfs_open_new(&client, R_OK);
    struct result results[STEPS_MAX];
    size_t count = 0;
    int result = 0;

    for (size_t i = 0; i < steps.size && i < STEPS_MAX; i++) {
        const enum step step = steps.data[i] % STEP_COUNT;
        int error = 0;

        if (step < STEP_RUN)
            results[count++] = (struct result){.step = step};
        else if (step == STEP_RUN)
            error = run_call(open, results, count);
        else if (step == STEP_ESTABLISH)
            error = establish(&client);
        else
            error = use_lock(open, step, steps.data[i] / STEP_COUNT);
        count = step == STEP_RUN ? 0 : count;
        result = error ?: result;
    }
    return result;
}

int fuzz_one(struct span input)
{
    replies = reader_of(input);
    return follow(take_part(&replies));
}

static void record(const uint8_t *steps, size_t count)
{
    struct writer out = scratch_writer(4096);

    writer_copy(&out, steps, count);
    end_part(&out);
    recording = &out;
    REQUIRE(follow(span_of(steps, count)) == 0);
    recording = NULL;
    seed(&out);
}

#define RECORD(...) record((const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

void fuzz_prepare(void)
{
    for (enum step step = 0; step < STEP_RUN; step++)
        RECORD(step, STEP_RUN);
    RECORD(STEP_GETFH, STEP_GETXATTR, STEP_READ, STEP_GETATTR, STEP_RUN);
    RECORD(STEP_ESTABLISH);
    RECORD(STEP_OPEN, STEP_RUN, STEP_TEST_LOCK);
    RECORD(STEP_OPEN, STEP_RUN, STEP_LOCK, STEP_UNLOCK + STEP_COUNT);
    RECORD(STEP_OPEN, STEP_RUN, STEP_LOCK, STEP_ESTABLISH);
}

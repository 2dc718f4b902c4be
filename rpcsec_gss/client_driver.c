/*
 * Drives the RPC client for tests/test_wire_client.py:
 *
 *     client_driver HOST PORT krb5rt|krb5p|sys PROFILE|- FILE CALLS SIZE
 *
 * Several threads each send CALLS COMPOUNDs before they wait for any. Each writes SIZE bytes to
 * /plain/FILE and reads them back, in NFSv4.0, which needs no session. Byte n of the file is
 * n % 251. The exit code is the fault's.
 */
#include "common/pool.h"
#include "common/text.h"
#include "rpcsec_gss/client.h"
#include "rpcsec_gss/message.h"
#include "rpcsec_gss/profile.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum {
    THREADS = 3,
    CALLS_MAX = 4096,
    SIZE_LIMIT = 2 * RPC_MESSAGE_MAX,
    PERIOD = 251,
    OP_LOOKUP = 15,
    OP_PUTROOTFH = 24,
    OP_READ = 25,
    OP_WRITE = 38,
};

static struct rpc_client *client;
static const char *file;
static uint64_t call_count;
static uint64_t size;
static uint8_t pattern[SIZE_LIMIT + PERIOD];
static atomic_uint sent;
static atomic_uint callbacks;

struct worker {
    pthread_t thread;
    uint64_t start;
    int result;
    struct rpc_call *calls[CALLS_MAX];
};

static void count_callback(struct rpc_call *call, void *context)
{
    callbacks++;
    if (context)
        rpc_call_free(call);
}

static void put_io(struct writer *out, uint32_t opcode, uint64_t offset)
{
    static const uint8_t anonymous[16];

    writer_u32(out, opcode);
    writer_copy(out, anonymous, sizeof anonymous);
    writer_u64(out, offset);
    if (opcode == OP_WRITE)
        writer_u32(out, 0);
    writer_u32(out, size);
}

static int send_call(uint64_t offset, struct rpc_call **out)
{
    uint8_t buffer[512];
    struct writer xdr = writer_of(buffer, sizeof buffer);
    uint8_t *data = pattern + offset % PERIOD;
    struct iovec pieces[] = {{data, size / 3}, {data + size / 3, size - size / 3}};
    struct rpc_payload payload = {.pieces = pieces, .count = COUNT_OF(pieces)};
    struct rpc_request request = {
        .procedure = 1,
        .payloads = &payload,
        .payload_count = 1,
        .chunks = true,
        .callback = count_callback,
    };

    writer_u64(&xdr, 0); /* no tag, minor version 0 */
    writer_u32(&xdr, 5);
    writer_u32(&xdr, OP_PUTROOTFH);
    writer_u32(&xdr, OP_LOOKUP);
    writer_padded(&xdr, span_of_text("plain"));
    writer_u32(&xdr, OP_LOOKUP);
    writer_padded(&xdr, span_of_text(file));
    put_io(&xdr, OP_WRITE, offset);
    payload.position = xdr.size;
    put_io(&xdr, OP_READ, offset);
    TRY(writer_end(&xdr));
    request.arguments = writer_span(&xdr);
    TRY(rpc_call_send(client, &request, out));
    sent++;
    return 0;
}

static int check_reply(struct rpc_call *call, uint64_t offset)
{
    struct rpc_reply reply;
    struct span bytes;
    uint32_t status;

    TRY(rpc_call_wait(call, INT64_MAX, &reply));
    TRY(reader_u32(&reply.results, &status));
    if (status)
        return -EREMOTEIO;
    /* The tag and count, five opcodes with their statuses, WRITE's result and READ's eof. */
    TRY(reader_span(&reply.results, 8 + 5 * 8 + 16 + 4, &bytes));
    TRY(rpc_reply_payload(&reply, size, &bytes));
    TRY(reader_end(&reply.results));
    return span_equal(bytes, span_of(pattern + offset % PERIOD, size)) ? 0 : -EILSEQ;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct rpc_request forgotten = {.callback = count_callback, .context = worker};
    struct rpc_call *unused;

    worker->result = rpc_call_send(client, &forgotten, &unused);
    sent += worker->result == 0;
    for (size_t i = 0; i < call_count && worker->result == 0; i++)
        worker->result = send_call(worker->start + i * size, &worker->calls[i]);
    for (size_t i = 0; i < call_count && worker->calls[i]; i++) {
        if (worker->result == 0)
            worker->result = check_reply(worker->calls[i], worker->start + i * size);
        rpc_call_free(worker->calls[i]);
    }
    return NULL;
}

static int exercise(struct fault *fault)
{
    static struct worker workers[THREADS];
    struct rpc_status status;
    int result = 0;

    for (size_t i = 0; i < size + PERIOD; i++)
        pattern[i] = i % PERIOD;
    for (size_t i = 0; i < THREADS; i++) {
        workers[i].start = i * call_count * size;
        TRY(thread_start(&workers[i].thread, work, &workers[i]));
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        result = result ? result : workers[i].result;
    }
    rpc_client_status(client, &status, fault);
    rpc_client_free(client);
    printf("%" PRId64 " %" PRId64 "\n", status.replace_at, status.expiry);
    if (callbacks != sent)
        return FAIL(fault, FAULT_OTHER, "%u callbacks for %u calls", callbacks, sent);
    if (result < 0 && result != RPC_BROKEN)
        return FAIL(fault, FAULT_OTHER, "%s", strerror(-result));
    return result;
}

static int run(char **arguments, struct fault *fault)
{
    SCOPED(profile_clear) struct profile profile = {0};
    AUTO(credentials_free) struct credentials *credentials = NULL;
    struct rpc_settings settings = {arguments[0], 0, 100003, 4, RPC_SEC_KRB5RT, NULL, false};
    bool has_profile = strcmp(arguments[3], "-") != 0;
    uint64_t port;

    TRY(text_number(arguments[1], 1, UINT16_MAX, &port));
    TRY(text_number(arguments[5], 0, CALLS_MAX, &call_count));
    TRY(text_number(arguments[6], 0, SIZE_LIMIT, &size));
    file = arguments[4];
    if (strcmp(arguments[2], "krb5rt") != 0)
        settings.security = strcmp(arguments[2], "sys") ? RPC_SEC_KRB5P : RPC_SEC_SYS;
    if (has_profile)
        TRY(profile_load(arguments[3], &profile, fault));
    if (settings.security != RPC_SEC_SYS)
        TRY(credentials_new(has_profile ? &profile : NULL, settings.host, &credentials, fault));
    settings.port = port;
    settings.credentials = credentials;
    TRY(rpc_client_new(&settings, &client, fault));
    return exercise(fault);
}

int main(int argc, char **argv)
{
    struct fault fault = {FAULT_USAGE, "the arguments are described in client_driver.c"};

    if (argc == 8 && run(argv + 1, &fault) == 0)
        return 0;
    fprintf(stderr, "%s\n", fault.text);
    return fault.kind;
}

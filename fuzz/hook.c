/* Included for its table of records, which otherwise only a connection to the NFS port resets. */
#include "ganesha-fsal/hook/transport/records.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz/fuzz.h"
#include "fuzz/hook.h"
#include "ganesha-fsal/hook/service/streams.h"

static int ends[2] = {-1, -1}; /* the server's, and the client's */
static size_t mark_split;

/* The rest of the hook, which parses nothing. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

bool connection_exists(int fd)
{
    return fd >= 0 && fd == ends[0];
}

bool connection_is_dropped(int fd)
{
    return false;
}

void connection_receive(int fd, size_t size, bool starts_call)
{
    REQUIRE(size <= FRAGMENT_OVERHEAD_BYTES + RPC_MESSAGE_MAX);
}

bool version_is_ganesha(void)
{
    return true;
}

void counters_add(enum counter counter, uint64_t amount)
{
}

void self_test_note(enum stand_in stand_in)
{
}

#define UNREACHED(function, ...)                                                                   \
    void function(__VA_ARGS__)                                                                     \
    {                                                                                              \
        abort();                                                                                   \
    }
UNREACHED(connection_open, int fd, struct span address, unsigned connections_max)
UNREACHED(connection_close, int fd)
UNREACHED(connection_answer, int fd, size_t size)
UNREACHED(outbox_send, int fd, const struct msghdr *message, size_t size)
UNREACHED(outbox_clear, int fd)
UNREACHED(counters_note_no_descriptor, void)
UNREACHED(sessions_note_connection, int fd)
UNREACHED(sessions_note_arrival, int fd)

/* NOLINTEND(misc-unused-parameters) */

void hook_connect(size_t first_piece)
{
    if (ends[0] < 0)
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    *record_of(ends[0]) = (struct record){0};
    mark_split = first_piece;
}

static ssize_t deliver(const uint8_t *bytes, size_t size, uint32_t *mark)
{
    REQUIRE(write(ends[1], bytes, size) == (ssize_t)size);
    return recv(ends[0], mark, sizeof *mark, MSG_WAITALL);
}

static int next_mark(struct reader *stream, uint32_t *out)
{
    struct span sent;
    uint32_t mark = 0;

    TRY(reader_span(stream, sizeof mark, &sent));
    if (mark_split)
        REQUIRE(deliver(sent.data, mark_split, &mark) < 0 && errno == EAGAIN);
    if (deliver(sent.data + mark_split, sizeof mark - mark_split, &mark) == 0)
        return -ECONNRESET;
    REQUIRE(span_equal(sent, span_of(&mark, sizeof mark)));
    *out = ntohl(mark);
    return 0;
}

int hook_next_record(struct reader *stream, struct span *out)
{
    struct writer joined = scratch_writer(stream->rest.size);
    uint32_t mark;

    do {
        struct span fragment;

        TRY(next_mark(stream, &mark));
        REQUIRE(joined.size + (mark & ~LAST_FRAGMENT) <= RPC_MESSAGE_MAX);
        TRY(reader_span(stream, mark & ~LAST_FRAGMENT, &fragment));
        writer_copy(&joined, fragment.data, fragment.size);
    } while (!(mark & LAST_FRAGMENT));
    *out = scratch_copy(writer_span(&joined));
    return 0;
}

static bool decode_word_and_rest(XDR *stream, const struct iovec *out)
{
    const size_t first = out->iov_len < sizeof(uint32_t) ? 0 : sizeof(uint32_t);
    uint32_t word = 0;

    if (first && !XDR_GETUINT32(stream, &word))
        return false;
    word = htonl(word);
    memcpy(out->iov_base, &word, first);
    return XDR_GETBYTES(stream, (char *)out->iov_base + first, out->iov_len - first);
}

bool hook_read_body(const struct body *body, uint8_t *out, size_t size)
{
    struct write_data *writes = NULL;
    bool whole = stream_decode(body, (xdrproc_t)(void (*)(void))decode_word_and_rest, NULL,
                               &(struct iovec){out, size}, &writes);

    write_data_free(writes);
    return whole;
}

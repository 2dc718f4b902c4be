/* libFuzzer's entry points. Time and chance start afresh with each input, so that it replays. */
#include "fuzz/fuzz.h"

#include "common/clock.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"
#include "fuzz/sweep.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define PART_MARK "\377CUT"
#define SEEDS_OPTION "--seeds="
#define START_NS (1700000000 * NS_PER_S)

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int fuzz_clock_gettime(clockid_t clock, struct timespec *out);

static const char *seed_folder;
static unsigned seed_count;
static int64_t now_ns = START_NS;
static unsigned chance = 1;

static struct loan {
    void *memory;
    struct loan *next;
} * loans;

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

int explained(int result, const struct fault *fault)
{
    REQUIRE(result >= 0 || (fault->kind != FAULT_NONE && *fault->text));
    return result;
}

void touch(struct span bytes)
{
    uint8_t *volatile copy = malloc(bytes.size + 1);

    REQUIRE(copy);
    if (bytes.size)
        memcpy(copy, bytes.data, bytes.size);
    free(copy);
}

void *scratch(size_t size)
{
    struct loan *loan = malloc(sizeof *loan);

    REQUIRE(loan);
    *loan = (struct loan){calloc(1, MAX(size, 1)), loans};
    REQUIRE(loan->memory);
    loans = loan;
    return (uint8_t *)loan->memory + !size;
}

static void repay(const struct loan *until)
{
    while (loans != until) {
        struct loan *loan = loans;

        loans = loan->next;
        free(loan->memory);
        free(loan);
    }
}

struct writer scratch_writer(size_t capacity)
{
    return writer_of(scratch(capacity), capacity);
}

struct span scratch_copy(struct span bytes)
{
    struct writer copy = scratch_writer(bytes.size);

    writer_copy(&copy, bytes.data, bytes.size);
    return writer_span(&copy);
}

uint8_t take_u8(struct reader *in)
{
    uint8_t value;

    return reader_u8(in, &value) < 0 ? 0 : value;
}

uint16_t take_u16(struct reader *in)
{
    uint16_t value;

    return reader_u16(in, &value) < 0 ? 0 : value;
}

uint64_t take_u64(struct reader *in)
{
    uint64_t value;

    return reader_u64(in, &value) < 0 ? 0 : value;
}

struct span take_part(struct reader *in)
{
    const struct span rest = in->rest;
    const uint8_t *mark = memmem(rest.data, rest.size, PART_MARK, strlen(PART_MARK));
    const size_t size = mark ? (size_t)(mark - rest.data) : rest.size;
    const size_t used = mark ? size + strlen(PART_MARK) : size;

    in->rest = span_of(rest.data + used, rest.size - used);
    return scratch_copy(span_of(rest.data, size));
}

void end_part(struct writer *out)
{
    writer_copy(out, PART_MARK, strlen(PART_MARK));
}

void fuzz_restart_chance(void)
{
    chance = 0;
}

SUBSTITUTE(int, random_fill, void *buffer, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)buffer)[i] = rand_r(&chance);
    return 0;
}

SUBSTITUTE(time_t, time, time_t *out)
{
    if (out)
        *out = now_ns / NS_PER_S;
    return now_ns / NS_PER_S;
}

/* The compiler is told of this one, and not the linker, since libFuzzer needs the real clock. */
int fuzz_clock_gettime(clockid_t clock, struct timespec *out)
{
    (void)clock;
    now_ns++;
    *out = (struct timespec){now_ns / NS_PER_S, now_ns % NS_PER_S};
    return 0;
}

static int run(struct span input)
{
    const struct loan *before = loans;
    int result;

    now_ns = START_NS;
    fuzz_restart_chance();
    result = fuzz_one(input);
    repay(before);
    return result;
}

void seed(const struct writer *input)
{
    char path[PATH_MAX];
    int result = writer_end(input) ?: run(scratch_copy(writer_span(input)));

    if (result < 0)
        fprintf(stderr, "seed %u is refused: %s\n", seed_count, strerror(-result));
    REQUIRE(result == 0);
    sweep_add(writer_span(input));
    seed_count++;
    if (!seed_folder)
        return;
    REQUIRE(text_format(path, sizeof path, "%s/seed-%u", seed_folder, seed_count - 1) == 0);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    REQUIRE(fd >= 0 && fd_write_all(fd, writer_span(input)) == 0);
}

void seed_kind(uint8_t kind, struct span bytes)
{
    struct writer out = scratch_writer(1 + bytes.size);

    writer_u8(&out, kind);
    writer_copy(&out, bytes.data, bytes.size);
    seed(&out);
}

static void check_line(enum log_level level, const char *line)
{
    (void)level;
    REQUIRE(!strpbrk(line, "\n\r\033"));
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    for (int i = 1; i < *argc; i++)
        if (strncmp((*argv)[i], SEEDS_OPTION, strlen(SEEDS_OPTION)) == 0)
            seed_folder = (*argv)[i] + strlen(SEEDS_OPTION);
    log_set_sink(check_line);
    fuzz_prepare();
    repay(NULL);
    REQUIRE(seed_count);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    run(span_of(data, size));
    return 0;
}

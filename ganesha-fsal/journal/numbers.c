#include "ganesha-fsal/journal/numbers.h"

#include "common/clock.h"
#include "ganesha-fsal/status.h"

#include <fcntl.h>
#include <uthash.h>
#include <xxhash.h>

#define NUMBERS_NAME "numbers"

enum {
    ROW_BYTES = 512, /* one sector, which a disk writes whole or not at all */
    ROWS_AT_FIRST = 256,
    ROWS_PER_USER_MAX = 1024,
};

struct mount_key {
    uint64_t mount_id;
    uint64_t uid;
};

struct row {
    struct mount_key key;
    uint64_t used; /* seconds since 1970 */
    uint64_t applied[NUMBER_SLOTS];
    uint64_t claimed; /* a bit for each slot */
    uint64_t asker;   /* a client id; these rise within one run of the server */
    int64_t asked_ns;
    size_t place;
    UT_hash_handle hh;
};

struct place_state {
    struct row *row; /* NULL if it is free */
    bool is_dirty;
};

struct numbers {
    int folder;
    int fd; /* -1 while a full disk has no room for it */
    _Atomic bool lacks_room;
    pthread_mutex_t mutex;
    struct row *rows; /* under mutex, as are the places */
    struct place_state *places;
    size_t place_count;
};

static struct row *find(const struct numbers *numbers, struct mount_key key)
{
    struct row *row;

    HASH_FIND(hh, numbers->rows, &key, sizeof key, row);
    return row;
}

static struct row *add_at(struct numbers *numbers, struct mount_key key, size_t place)
{
    struct row *row = gsh_calloc(1, sizeof *row);

    if (place >= numbers->place_count) {
        numbers->places = gsh_realloc(numbers->places, (place + 1) * sizeof *numbers->places);
        while (numbers->place_count <= place)
            numbers->places[numbers->place_count++] = (struct place_state){0};
    }
    row->key = key;
    row->used = time(NULL);
    row->place = place;
    numbers->places[place].row = row;
    HASH_ADD(hh, numbers->rows, key, sizeof key, row);
    if (!row->hh.tbl)
        abort(); /* as gsh_calloc does */
    return row;
}

static void drop(struct numbers *numbers, struct row *row)
{
    numbers->places[row->place] = (struct place_state){NULL, true};
    HASH_DEL(numbers->rows, row);
    gsh_free(row);
}

/* A user's rows make way only for others of that user's. */
static struct row *find_or_add(struct numbers *numbers, struct mount_key key)
{
    struct row *row = find(numbers, key);
    struct row *oldest = NULL;
    unsigned count = 0;
    size_t place = 0;

    if (row)
        return row;
    for (row = numbers->rows; row; row = row->hh.next) {
        count += row->key.uid == key.uid;
        if (row->key.uid == key.uid && !row->claimed && (!oldest || row->used < oldest->used))
            oldest = row;
    }
    if (count >= ROWS_PER_USER_MAX && oldest)
        drop(numbers, oldest);
    while (place < numbers->place_count && numbers->places[place].row)
        place++;
    return add_at(numbers, key, place);
}

static void encode(const struct row *row, uint8_t bytes[ROW_BYTES])
{
    struct writer out = writer_of(bytes, ROW_BYTES);

    memset(bytes, 0, ROW_BYTES);
    if (!row)
        return;
    writer_u64(&out, row->key.mount_id);
    writer_u32(&out, row->key.uid);
    writer_u64(&out, row->used);
    for (unsigned i = 0; i < NUMBER_SLOTS; i++)
        writer_u64(&out, row->applied[i]);
    writer_u64(&out, XXH3_64bits(bytes, out.size));
}

static int decode(const uint8_t bytes[ROW_BYTES], struct row *out)
{
    struct reader in = reader_of(span_of(bytes, ROW_BYTES));
    uint64_t checksum;
    uint32_t uid;

    TRY(reader_u64(&in, &out->key.mount_id));
    TRY(reader_u32(&in, &uid));
    out->key.uid = uid;
    TRY(reader_u64(&in, &out->used));
    for (unsigned i = 0; i < NUMBER_SLOTS; i++)
        TRY(reader_u64(&in, &out->applied[i]));
    const uint64_t expected = XXH3_64bits(bytes, ROW_BYTES - in.rest.size);
    TRY(reader_u64(&in, &checksum));
    return checksum == expected ? 0 : -EBADMSG;
}

static int load(struct numbers *numbers)
{
    uint8_t bytes[ROW_BYTES];
    ssize_t got;

    /* On CephFS, another server may have written it since this machine last did. */
    posix_fadvise(numbers->fd, 0, 0, POSIX_FADV_DONTNEED);
    for (size_t place = 0;
         (got = pread(numbers->fd, bytes, ROW_BYTES, (off_t)place * ROW_BYTES)) == ROW_BYTES;
         place++) {
        struct row stored;

        if (decode(bytes, &stored) < 0)
            continue;
        /* A crash in a checkpoint can leave a forgotten row beside the same mount's next one. */
        struct row *row = find(numbers, stored.key) ?: add_at(numbers, stored.key, place);

        row->used = stored.used;
        for (unsigned i = 0; i < NUMBER_SLOTS; i++)
            row->applied[i] = MAX(row->applied[i], stored.applied[i]);
    }
    return got < 0 ? -errno : 0;
}

static bool is_full(int error)
{
    return error == ENOSPC || error == EDQUOT;
}

/* A full disk must start, or nobody could delete anything. */
static int open_file(struct numbers *numbers)
{
    numbers->fd = openat(numbers->folder, NUMBERS_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    numbers->lacks_room = numbers->fd < 0;
    if (numbers->fd < 0)
        return is_full(errno) ? 0 : -errno;
    (void)!fallocate(numbers->fd, 0, 0, (off_t)ROWS_AT_FIRST * ROW_BYTES);
    return fsync(numbers->folder) ? -errno : 0;
}

int numbers_open(int journal_folder, struct numbers **out)
{
    struct numbers *numbers = *out = gsh_malloc(sizeof *numbers);

    *numbers = (struct numbers){fcntl(journal_folder, F_DUPFD_CLOEXEC, 0), .fd = -1,
                                .mutex = PTHREAD_MUTEX_INITIALIZER};
    TRY(numbers->folder < 0 ? -errno : open_file(numbers));
    return numbers->fd < 0 ? 0 : load(numbers);
}

bool numbers_are_safe(const struct numbers *numbers)
{
    return !numbers->lacks_room;
}

void numbers_close(struct numbers *numbers)
{
    if (!numbers)
        return;
    while (numbers->rows)
        drop(numbers, numbers->rows);
    close_scoped(&numbers->fd);
    close_scoped(&numbers->folder);
    gsh_free(numbers->places);
    gsh_free(numbers);
}

/* Returns whether it has written any. What finds no room stays dirty, for the next time. */
static int write_dirty(struct numbers *numbers)
{
    WITH_LOCK(&numbers->mutex);
    bool has_written = false;

    for (size_t place = 0; numbers->fd >= 0 && place < numbers->place_count; place++) {
        uint8_t bytes[ROW_BYTES];

        if (!numbers->places[place].is_dirty)
            continue;
        encode(numbers->places[place].row, bytes);
        numbers->lacks_room = pwrite(numbers->fd, bytes, ROW_BYTES, (off_t)place * ROW_BYTES) < 0;
        if (numbers->lacks_room)
            return is_full(errno) ? has_written : -errno;
        numbers->places[place].is_dirty = false;
        has_written = true;
    }
    return has_written;
}

int numbers_save(struct numbers *numbers)
{
    if (numbers->fd < 0)
        TRY(open_file(numbers));
    const int written = write_dirty(numbers);

    TRY(written);
    return written && fdatasync(numbers->fd) ? -errno : 0;
}

static uint64_t caller_clientid(void)
{
    return op_ctx->clientid ? *op_ctx->clientid : 0;
}

int numbers_claim(struct numbers *numbers, const struct update_number *number, int64_t began_ns,
                  struct number_claim *out)
{
    const uid_t uid = op_ctx->creds.caller_uid;

    out->number.mount_id = number->mount_id;
    if (!number->first)
        return 0;
    WITH_LOCK(&numbers->mutex);
    struct row *row = find_or_add(numbers, (struct mount_key){number->mount_id, uid});
    const uint64_t bit = UINT64_C(1) << number->slot;

    if (row->claimed & bit)
        return -EAGAIN;
    if (row->applied[number->slot] >= number->first)
        return row->applied[number->slot] >= number->last ? -EALREADY : -ECONFLICT;
    if (caller_clientid() < row->asker || began_ns < row->asked_ns)
        return -ECONFLICT;
    row->claimed |= bit;
    *out = (struct number_claim){numbers, {number->mount_id, uid, number->slot, number->last}};
    return 0;
}

void numbers_release(struct number_claim *claim)
{
    struct numbers *numbers = TAKE(claim->numbers);

    if (!numbers)
        return;
    WITH_LOCK(&numbers->mutex);
    struct row *row = find(numbers, (struct mount_key){claim->number.mount_id, claim->number.uid});

    if (row)
        row->claimed &= ~(UINT64_C(1) << claim->number.slot);
}

void numbers_note(struct numbers *numbers, const struct redo_number *number)
{
    if (!number->value)
        return;
    WITH_LOCK(&numbers->mutex);
    struct row *row = find_or_add(numbers, (struct mount_key){number->mount_id, number->uid});

    row->applied[number->slot] = MAX(row->applied[number->slot], number->value);
    row->used = time(NULL);
    numbers->places[row->place].is_dirty = true;
}

int numbers_describe(struct numbers *numbers, uint64_t mount_id, struct writer *out)
{
    WITH_LOCK(&numbers->mutex);
    struct row *row =
        mount_id ? find_or_add(numbers, (struct mount_key){mount_id, op_ctx->creds.caller_uid})
                 : NULL;

    if (row && row->claimed)
        return -EAGAIN;
    if (row) {
        row->asker = caller_clientid();
        row->asked_ns = clock_now_ns();
    }
    for (unsigned i = 0; i < NUMBER_SLOTS; i++)
        writer_u64(out, row ? row->applied[i] : 0);
    return 0;
}

/* A row that was asked about stays, to keep the dead mount out, and is the first to make way. */
void numbers_forget(struct numbers *numbers, uint64_t mount_id)
{
    WITH_LOCK(&numbers->mutex);
    struct row *row = find(numbers, (struct mount_key){mount_id, op_ctx->creds.caller_uid});

    if (row && row->asker)
        row->used = 0;
    else if (row && !row->claimed)
        drop(numbers, row);
}

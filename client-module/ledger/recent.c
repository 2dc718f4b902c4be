#include "client-module/ledger/recent.h"

#include "client-module/ledger/cell.h"
#include "common/clock.h"

#include <assert.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

enum {
    BUCKET_BYTES = RECENT_SLOTS * RECENT_SLOT_BYTES,
    FILE_BYTES = RECENT_BUCKETS * BUCKET_BYTES,
    PAUSE_US_MIN = 20,
    PAUSE_US_MAX = 2000,
};

static_assert((int)CELL_BYTES_MAX <= (int)RECENT_SLOT_BYTES, "a cell fits its slot");

/* Slots fill from the first, and an unused one is zero. */
struct bucket {
    uint8_t slots[RECENT_SLOTS][RECENT_SLOT_BYTES];
};

/* It polls, since a wait in the kernel would last for as long as the holder is stopped. */
int recent_lock(int file, enum recent_lock lock, short type, int64_t patience_ns)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = lock, .l_len = 1};
    int64_t deadline_ns = clock_now_ns() + patience_ns;

    for (unsigned pause_us = PAUSE_US_MIN; fcntl(file, F_OFD_SETLK, &range) < 0;
         pause_us = MIN(2 * pause_us, PAUSE_US_MAX)) {
        if (errno != EAGAIN && errno != EACCES && errno != EINTR)
            return -errno;
        if (clock_now_ns() > deadline_ns)
            return -EBUSY;
        usleep(pause_us);
    }
    return 0;
}

int recent_prepare(int file)
{
    struct stat status;
    int error;

    if (fstat(file, &status) < 0)
        return -errno;
    if (status.st_size)
        return status.st_size == FILE_BYTES ? 0 : -EBADMSG;
    error = posix_fallocate(file, 0, FILE_BYTES);
    return error && ftruncate(file, 0) < 0 ? -errno : -error;
}

static int read_bucket(int file, unsigned index, struct bucket *out)
{
    ssize_t got = TEMP_FAILURE_RETRY(pread(file, out, sizeof *out, (off_t)index * BUCKET_BYTES));

    if (got < 0)
        return -errno;
    return got == sizeof *out ? 0 : -EBADMSG;
}

static int write_at(int file, off_t place, const void *data, size_t size)
{
    ssize_t put = TEMP_FAILURE_RETRY(pwrite(file, data, size, place));

    if (put < 0)
        return -errno;
    return (size_t)put == size ? 0 : -ENOSPC;
}

int recent_find(int file, const uint8_t id[OBJECT_ID_BYTES], struct ledger_entry *out, off_t *place)
{
    unsigned index = id[0] % RECENT_BUCKETS;
    struct bucket bucket;

    TRY(read_bucket(file, index, &bucket));
    for (unsigned i = 0; i < RECENT_SLOTS; i++) {
        *place = (off_t)index * BUCKET_BYTES + (off_t)i * RECENT_SLOT_BYTES;
        if (bytes_are_zero(bucket.slots[i], RECENT_SLOT_BYTES))
            return 0;
        if (memcmp(bucket.slots[i], id, OBJECT_ID_BYTES) == 0) {
            TRY(cell_unpack(span_of(bucket.slots[i], RECENT_SLOT_BYTES), out));
            return 1;
        }
    }
    *place = -1;
    return 0;
}

int recent_put(int file, off_t place, const struct ledger_entry *entry)
{
    uint8_t slot[RECENT_SLOT_BYTES] = {0};

    TRY(cell_pack(entry, slot));
    return write_at(file, place, slot, sizeof slot);
}

int recent_each(int file, int (*visit)(void *, struct ledger_entry *), void *context)
{
    struct ledger_entry entry;
    struct bucket bucket;

    for (unsigned index = 0; index < RECENT_BUCKETS; index++) {
        bool has_changed = false;

        TRY(read_bucket(file, index, &bucket));
        for (unsigned i = 0; i < RECENT_SLOTS; i++) {
            if (bytes_are_zero(bucket.slots[i], RECENT_SLOT_BYTES))
                continue;
            TRY(cell_unpack(span_of(bucket.slots[i], RECENT_SLOT_BYTES), &entry));
            const int result = visit(context, &entry);

            TRY(result == 1 ? cell_pack(&entry, bucket.slots[i]) : result);
            has_changed |= result == 1;
        }
        if (has_changed)
            TRY(write_at(file, (off_t)index * BUCKET_BYTES, &bucket, sizeof bucket));
    }
    return 0;
}

int recent_clear(int file)
{
    static const struct bucket empty;
    struct bucket bucket;

    for (unsigned index = 0; index < RECENT_BUCKETS; index++) {
        TRY(read_bucket(file, index, &bucket));
        if (memcmp(&bucket, &empty, sizeof empty) != 0)
            TRY(write_at(file, (off_t)index * BUCKET_BYTES, &empty, sizeof empty));
    }
    return 0;
}

#include "server/saved_counts.h"

#include "common/files.h"
#include "ganesha-fsal/journal/redo.h"
#include "server/folder.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define ROWS_FILE "journal/" USAGE_NAME

static int compare_ids(const void *a, const void *b)
{
    _Static_assert(offsetof(struct usage_row, volume_id) == 0, "an id can stand for its row");
    return memcmp(a, b, VOLUME_ID_BYTES);
}

static struct usage_row *find(const struct saved_counts *saved, const uint8_t *volume_id)
{
    return saved->count
               ? bsearch(volume_id, saved->rows, saved->count, sizeof *saved->rows, compare_ids)
               : NULL;
}

static int read_rows(struct saved_counts *out)
{
    AUTO_CLOSE int fd = open(ROWS_FILE, O_RDONLY | O_CLOEXEC);
    uint8_t bytes[USAGE_ROW_BYTES];
    struct stat status;

    if (fd < 0 || fstat(fd, &status))
        return -errno;
    const size_t places = status.st_size / USAGE_ROW_BYTES;

    out->rows = calloc(places + 1, sizeof *out->rows);
    if (!out->rows)
        return -ENOMEM;
    for (size_t i = 0; i < places && read(fd, bytes, sizeof bytes) == sizeof bytes; i++)
        out->count += usage_row_decode(bytes, &out->rows[out->count]) == 0;
    qsort(out->rows, out->count, sizeof *out->rows, compare_ids);
    return 0;
}

static int add_record(struct saved_counts *saved, uint64_t salt, struct span record)
{
    SCOPED(redo_clear) struct redo redo = {0};
    uint8_t volume_id[VOLUME_ID_BYTES];

    TRY(redo_decode(record, &redo));
    TRY(redo_volume_id(&redo, volume_id));
    struct usage_row *row = find(saved, volume_id);

    if (row && row->salt != salt)
        charge_add(&row->used, redo.charge);
    return 0;
}

static int add_log(struct saved_counts *saved)
{
    AUTO_CLOSE int fd = open("journal/log", O_RDONLY | O_CLOEXEC);
    AUTO_FREE uint8_t *bytes = malloc(LOG_BYTES);
    struct log_head head;
    struct span record;
    size_t size;
    int result;

    if (fd < 0 || !bytes)
        return -EIO;
    TRY(fd_read_all(fd, bytes, LOG_BYTES, &size));
    TRY(log_head_decode(span_of(bytes, size), &head));
    struct log_scan scan = log_scan_of(span_of(bytes, size), &head);

    while ((result = log_scan_next(&scan, &record)) > 0)
        TRY(add_record(saved, head.salt, record));
    return result;
}

void saved_counts_read(struct saved_counts *out)
{
    if (read_rows(out) < 0 || add_log(out) < 0)
        saved_counts_clear(out);
}

void saved_counts_clear(struct saved_counts *saved)
{
    free(saved->rows);
    *saved = (struct saved_counts){0};
}

/* CephFS never gives an inode's number out again. FSAL_VFS's handles have the kernel's in them. */
static bool is_home(const struct usage_home *home, int directory)
{
    union {
        struct file_handle handle;
        char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
    } own = {.handle.handle_bytes = MAX_HANDLE_SZ};
    struct stat status;
    int mount_id;

    if (fstat(directory, &status) || status.st_ino != home->inode)
        return false;
    return folder_is_shared() ||
           (name_to_handle_at(directory, "", &own.handle, &mount_id, AT_EMPTY_PATH) == 0 &&
            memmem(home->handle, home->handle_size, own.handle.f_handle, own.handle.handle_bytes));
}

bool saved_counts_find(const struct saved_counts *saved, const uint8_t *volume_id, int volume,
                       struct charge *out)
{
    const struct usage_row *row = find(saved, volume_id);

    if (!row || row->used.bytes < 0 || row->used.files < 0 || !is_home(&row->home, volume))
        return false;
    *out = row->used;
    return true;
}

int saved_counts_discard(void)
{
    AUTO_CLOSE int fd = open(ROWS_FILE, O_WRONLY | O_TRUNC | O_CLOEXEC);

    if (fd < 0)
        return errno == ENOENT ? 0 : -errno;
    return fsync(fd) ? -errno : 0;
}

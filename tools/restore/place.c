#include "tools/restore/place.h"

#include "client-module/store/store.h"
#include "common/clock.h"
#include "common/text.h"

#include <fcntl.h>
#include <string.h>

int place_open(int base, const char *path, struct file_place *out)
{
    memcpy(out->name, ".", sizeof ".");
    out->directory = fcntl(base, F_DUPFD_CLOEXEC, 0);
    for (path += strspn(path, "/"); *path && out->directory >= 0; path += strspn(path, "/")) {
        const size_t length = strcspn(path, "/");

        TRY(text_format(out->name, sizeof out->name, "%.*s", (int)length, path));
        path += length;
        if (!*path)
            break;
        const int child =
            openat(out->directory, out->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

        if (child < 0)
            return -errno;
        close(out->directory);
        out->directory = child;
        memcpy(out->name, ".", sizeof ".");
    }
    return out->directory < 0 ? -errno : 0;
}

void place_close(struct file_place *place)
{
    close_scoped(&place->directory);
    place->directory = -1;
}

int place_open_file(const struct file_place *place)
{
    const int fd = openat(place->directory, place->name,
                          O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

int place_read_link(const struct file_place *place, char out[PATH_MAX])
{
    const ssize_t length = readlinkat(place->directory, place->name, out, PATH_MAX - 1);

    if (length < 0)
        return -errno;
    out[length] = '\0';
    return 0;
}

int place_doubt(int directory, int64_t *until_ns)
{
    uint8_t value[sizeof(uint64_t)];
    const int size =
        target_get_xattr(target_at(directory, "."), STORE_DOUBT_XATTR, value, sizeof value);
    struct reader in = reader_of(span_of(value, sizeof value));
    uint64_t term_ns = 0;

    if (size != -EOPNOTSUPP && size != -ENODATA)
        TRY(size < 0 ? size : reader_u64(&in, &term_ns));
    *until_ns = term_ns ? clock_now_ns() + (int64_t)term_ns : 0;
    return 0;
}

/* The kernel looks up afresh any name that is to be made. A link to a directory never is. */
void place_refresh(const struct file_place *place)
{
    struct statx status;

    if (strcmp(place->name, ".") == 0)
        statx(place->directory, ".", AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status);
    else
        (void)!linkat(place->directory, ".", place->directory, place->name, 0);
}

int file_state_read(struct target target, struct file_state *out)
{
    uint8_t value[sizeof *out];
    const int size = target_get_xattr(target, STORE_STATE_XATTR, value, sizeof value);

    TRY(size == -EOPNOTSUPP ? -ENODATA : size);
    struct reader in = reader_of(span_of(value, size));

    TRY(reader_copy(&in, out->id, sizeof out->id));
    TRY(reader_copy(&in, out->digest, sizeof out->digest));
    TRY(reader_u32(&in, &out->oldest_epoch));
    TRY(reader_u64(&in, &out->snapshot));
    TRY(reader_u8(&in, &out->has_rules));
    TRY(reader_u8(&in, &out->is_sealed));
    TRY(reader_u8(&in, &out->is_mine));
    return reader_end(&in);
}

bool file_state_same_object(const struct file_state *a, const struct file_state *b)
{
    return memcmp(a->id, b->id, sizeof a->id) == 0;
}

bool file_state_same_blocks(const struct file_state *a, const struct file_state *b)
{
    return memcmp(a->digest, b->digest, sizeof a->digest) == 0;
}

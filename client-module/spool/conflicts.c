#include "client-module/spool/conflicts.h"

#include "common/files.h"
#include "common/text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#define EXTENSION ".conflicts"

enum {
    PLAIN_BYTES_MAX = sizeof(struct conflict) + 16,
    ENTRY_BYTES_MAX = PLAIN_BYTES_MAX + SEAL_OVERHEAD_BYTES + 8,
    LIST_BYTES_MAX = 16 * 1024 * 1024,
};

typedef char list_name[2 * (size_t)VOLUME_ID_BYTES + sizeof EXTENSION];

const char *conflict_kind_name(enum conflict_kind kind)
{
    static const char *const names[] = {"kept_both", "not_removed", "not_moved", "remade"};

    return names[kind];
}

static void name_list(const struct keyring *keyring, list_name out)
{
    text_hex(keyring_facts(keyring).volume_id, VOLUME_ID_BYTES, out);
    memcpy(out + 2 * (size_t)VOLUME_ID_BYTES, EXTENSION, sizeof EXTENSION);
}

/* No spool has an id of zeros. */
static struct seal_scope scope_of(uint32_t epoch)
{
    static const uint8_t id[OBJECT_ID_BYTES];

    return (struct seal_scope){SEAL_SPOOL, epoch, id, 0};
}

static int append(int folder, const struct keyring *keyring, const struct conflict *conflict)
{
    const uint32_t epoch = keyring_facts(keyring).epoch;
    uint8_t plain_bytes[PLAIN_BYTES_MAX];
    uint8_t entry_bytes[ENTRY_BYTES_MAX];
    struct writer plain = writer_of(plain_bytes, sizeof plain_bytes);
    struct writer entry = writer_of(entry_bytes, sizeof entry_bytes);
    struct stat status;
    list_name name;

    writer_u8(&plain, conflict->kind);
    writer_u64(&plain, conflict->time);
    writer_name(&plain, conflict->kept_as);
    writer_copy(&plain, conflict->path, strlen(conflict->path));
    writer_u32(&entry, epoch);
    writer_u32(&entry, plain.size + SEAL_OVERHEAD_BYTES);
    TRY(keyring_seal(keyring, scope_of(epoch), span_of("", 0), writer_span(&plain),
                     writer_claim(&entry, plain.size + SEAL_OVERHEAD_BYTES)));
    name_list(keyring, name);
    AUTO_CLOSE int fd = openat(folder, name, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);

    if (fd < 0 || fstat(fd, &status))
        return -errno;
    if (status.st_size + entry.size > LIST_BYTES_MAX)
        return -EFBIG;
    const int result = fd_write_all(fd, writer_span(&entry));

    /* Nothing could be read after a torn entry. */
    if (result < 0)
        return ftruncate(fd, status.st_size) ? -errno : result;
    return fsync(fd) || fsync(folder) ? -errno : 0;
}

static int open_entry(const struct keyring *keyring, uint32_t epoch, struct span sealed,
                      struct conflict *out)
{
    uint8_t plain[PLAIN_BYTES_MAX];
    uint8_t kind;

    /* A later epoch would have the ring ask the server. */
    if (sealed.size < SEAL_OVERHEAD_BYTES || epoch > keyring_facts(keyring).epoch)
        return -EBADMSG;
    TRY(keyring_open(keyring, scope_of(epoch), span_of("", 0), sealed, plain));
    struct reader in = reader_of(span_of(plain, sealed.size - SEAL_OVERHEAD_BYTES));

    TRY(reader_u8(&in, &kind));
    TRY(reader_u64(&in, &out->time));
    TRY(reader_name(&in, out->kept_as));
    out->kind = kind;
    if (kind >= CONFLICT_KINDS)
        return -EBADMSG;
    return text_format(out->path, sizeof out->path, "%.*s", (int)in.rest.size,
                       (const char *)in.rest.data);
}

/* With no visitor it only counts. */
static int go_through(int folder, const struct keyring *keyring,
                      void (*visit)(const struct conflict *, void *), void *context,
                      uint64_t *count)
{
    list_name name;
    struct stat status;
    size_t size;

    name_list(keyring, name);
    AUTO_CLOSE int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return errno == ENOENT ? 0 : -errno;
    if (fstat(fd, &status))
        return -errno;
    const size_t capacity =
        MIN((size_t)status.st_size + 16 * (size_t)ENTRY_BYTES_MAX, LIST_BYTES_MAX);
    AUTO_FREE uint8_t *bytes = malloc(capacity);

    if (!bytes)
        return -ENOMEM;
    TRY(fd_read_all(fd, bytes, capacity, &size));
    for (struct reader in = reader_of(span_of(bytes, size)); in.rest.size;) {
        struct conflict conflict;
        struct span sealed;
        uint32_t epoch;

        TRY(reader_u32(&in, &epoch));
        TRY(reader_opaque(&in, PLAIN_BYTES_MAX + SEAL_OVERHEAD_BYTES, &sealed));
        ++*count;
        if (visit)
            visit(open_entry(keyring, epoch, sealed, &conflict) == 0 ? &conflict : NULL, context);
    }
    return 0;
}

int conflicts_each(int folder, const struct keyring *keyring,
                   void (*visit)(const struct conflict *, void *), void *context)
{
    const int result = go_through(folder, keyring, visit, context, &(uint64_t){0});

    return result == -EBADMSG ? 0 : result; /* a power cut has torn the last */
}

static void forget_if_same(const struct conflict *listed, void *context)
{
    const struct conflict **wanted = context;

    if (listed && *wanted && listed->kind == (*wanted)->kind &&
        strcmp(listed->path, (*wanted)->path) == 0 &&
        strcmp(listed->kept_as, (*wanted)->kept_as) == 0)
        *wanted = NULL;
}

int conflicts_add(int folder, const struct keyring *keyring, const struct conflict *conflict)
{
    TRY(conflicts_each(folder, keyring, forget_if_same, &conflict));
    return conflict ? append(folder, keyring, conflict) : 0;
}

uint64_t conflicts_count(int folder, const struct keyring *keyring)
{
    uint64_t count = 0;

    (void)!go_through(folder, keyring, NULL, NULL, &count);
    return count;
}

int conflicts_clear(int folder, const struct keyring *keyring)
{
    list_name name;

    name_list(keyring, name);
    return unlinkat(folder, name, 0) && errno != ENOENT ? -errno : 0;
}

#include "client-module/cache/pin_file.h"

#include "common/files.h"
#include "common/text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define MAGIC "RTNFSPIN"

enum {
    VERSION = 1,
    SEALED_BYTES_MAX = PIN_PATHS_BYTES_MAX + SEAL_OVERHEAD_BYTES,
    FIXED_BYTES = 1024,
    FILE_BYTES_MAX = FIXED_BYTES + RECORD_BYTES_MAX + SEALED_BYTES_MAX,
};

struct name {
    char text[2 * VOLUME_ID_BYTES + 1];
};

static struct name name_of(const uint8_t *volume_id)
{
    struct name name;

    text_hex(volume_id, VOLUME_ID_BYTES, name.text);
    return name;
}

int pin_folder_open(bool make)
{
    return state_subfolder_open("pins", make);
}

int pin_folder_lock(int folder)
{
    const int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0)
        return -errno;
    (void)TEMP_FAILURE_RETRY(flock(fd, LOCK_EX));
    return fd;
}

int pin_file_decode(struct span bytes, struct pin_file *out)
{
    struct reader in = reader_of(bytes);
    struct span magic;
    uint16_t version;

    TRY(reader_span(&in, strlen(MAGIC), &magic));
    TRY(reader_u16(&in, &version));
    if (!span_equal(magic, span_of_text(MAGIC)))
        return -EBADMSG;
    if (version > VERSION)
        return -EPROTONOSUPPORT;
    TRY(reader_name(&in, out->login));
    TRY(reader_name(&in, out->principal));
    TRY(reader_opaque(&in, RECORD_BYTES_MAX, &out->record));
    TRY(reader_u32(&in, &out->epoch));
    TRY(reader_opaque(&in, SEALED_BYTES_MAX, &out->sealed));
    return out->sealed.size > SEAL_OVERHEAD_BYTES ? reader_end(&in) : -EBADMSG;
}

int pin_file_read(int folder, const uint8_t volume_id[VOLUME_ID_BYTES], struct pin_file *out)
{
    AUTO_CLOSE int fd = openat(folder, name_of(volume_id).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    size_t size;

    if (fd < 0)
        return folder < 0 ? -ENOENT : -errno;
    out->bytes = malloc(FILE_BYTES_MAX);
    TRY(out->bytes ? fd_read_all(fd, out->bytes, FILE_BYTES_MAX, &size) : -ENOMEM);
    return pin_file_decode(span_of(out->bytes, size), out);
}

void pin_file_clear(struct pin_file *file)
{
    free(TAKE(file->bytes));
}

/* No spool has this id. */
static struct seal_scope scope_of(uint32_t epoch)
{
    static const uint8_t id[OBJECT_ID_BYTES] = {1};

    return (struct seal_scope){SEAL_SPOOL, epoch, id, 0};
}

int pin_file_open(const struct pin_file *file, const struct keyring *keyring, struct pin_paths *out)
{
    const size_t size = file->sealed.size - SEAL_OVERHEAD_BYTES;

    out->size = 0;
    if (file->epoch > keyring_facts(keyring).epoch) /* which would have the ring ask the server */
        return -EBADMSG;
    TRY(keyring_open(keyring, scope_of(file->epoch), span_of_text(file->principal), file->sealed,
                     (uint8_t *)out->bytes));
    if (out->bytes[size - 1])
        return -EBADMSG;
    for (size_t at = 0; at < size; at += strlen(out->bytes + at) + 1)
        if (out->bytes[at] != '/')
            return -EBADMSG;
    out->size = size;
    return 0;
}

int pin_file_seal(const struct keyring *keyring, struct span paths, uint8_t *sealed,
                  struct pin_file *file)
{
    file->epoch = keyring_facts(keyring).epoch;
    file->sealed = span_of(sealed, paths.size + SEAL_OVERHEAD_BYTES);
    return keyring_seal(keyring, scope_of(file->epoch), span_of_text(file->principal), paths,
                        sealed);
}

void pin_file_encode(struct writer *out, const struct pin_file *file)
{
    writer_copy(out, MAGIC, strlen(MAGIC));
    writer_u16(out, VERSION);
    writer_name(out, file->login);
    writer_name(out, file->principal);
    writer_opaque(out, file->record);
    writer_u32(out, file->epoch);
    writer_opaque(out, file->sealed);
}

uint64_t pin_file_stamp(int folder, const uint8_t volume_id[VOLUME_ID_BYTES])
{
    struct stat status;

    return fstatat(folder, name_of(volume_id).text, &status, 0)
               ? 0
               : ((uint64_t)status.st_ctim.tv_sec << 32) + status.st_ctim.tv_nsec + status.st_ino;
}

static int store(int folder, const uint8_t *volume_id, const struct pin_file *file)
{
    const size_t room = FIXED_BYTES + file->record.size + file->sealed.size;
    AUTO_FREE uint8_t *bytes = malloc(room);
    struct writer out = writer_of(bytes, room);
    char path[128];

    if (!bytes)
        return -ENOMEM;
    pin_file_encode(&out, file);
    TRY(text_format(path, sizeof path, "/proc/self/fd/%d/%s", folder, name_of(volume_id).text));
    return file_replace(path, writer_span(&out), S_IRUSR | S_IWUSR);
}

int pin_file_write(int folder, const struct keyring *keyring, const char *login,
                   const char *principal, const struct pin_paths *paths)
{
    const struct volume_facts facts = keyring_facts(keyring);
    SCOPED(pin_file_clear) struct pin_file file = {0};
    uint8_t sealed[SEALED_BYTES_MAX];

    if (!paths->size)
        return (unlinkat(folder, name_of(facts.volume_id).text, 0) && errno != ENOENT) ||
                       fsync(folder)
                   ? -errno
                   : 0;
    TRY(text_format(file.login, sizeof file.login, "%s", login));
    TRY(text_format(file.principal, sizeof file.principal, "%s", principal));
    TRY(keyring_copy_record(keyring, &file.bytes, &file.record.size));
    TRY(pin_file_seal(keyring, span_of(paths->bytes, paths->size), sealed, &file));
    file.record.data = file.bytes;

    return store(folder, facts.volume_id, &file);
}

int pin_file_note_record(int folder, const uint8_t volume_id[VOLUME_ID_BYTES], struct span record)
{
    if (!pin_file_stamp(folder, volume_id))
        return 0;
    AUTO_CLOSE int lock = pin_folder_lock(folder);
    SCOPED(pin_file_clear) struct pin_file file = {0};

    TRY(lock);
    TRY(pin_file_read(folder, volume_id, &file));
    if (span_equal(file.record, record))
        return 0;
    file.record = record;
    return store(folder, volume_id, &file);
}

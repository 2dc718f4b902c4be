#include "client-module/offline/copy.h"

#include "client-module/offline/offline.h"
#include "client-module/volume/extensions.h"
#include "client-module/volume/spill.h"
#include "common/descent.h"
#include "common/files.h"
#include "common/text.h"
#include "keymgmt/record.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/xattr.h>

/* Merely opening a device can do harm, and opening a FIFO can block. So this looks first. */
int copy_open_file(int directory, const char *name)
{
    struct stat status;

    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW))
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -EMEDIUMTYPE;
    int fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static int open_body(int parent, const char *name, struct stored *out)
{
    int fd = copy_open_file(parent, name);

    if (fd == -EMEDIUMTYPE) {
        fd = directory_open_at(parent, name);
        TRY(fd == -ENOTDIR || fd == -ELOOP ? -EMEDIUMTYPE : fd);
        out->directory = fd;
        fd = copy_open_file(out->directory, DIRECTORY_BODY_NAME);
    }
    TRY(fd);
    out->body = fd;
    return 0;
}

/* Returns its size. */
static int read_header(int body, uint8_t out[HEADER_BYTES_MAX])
{
    ssize_t size = fgetxattr(body, HEADER_XATTR, out, HEADER_BYTES_MAX);

    if (size >= 0)
        return (int)size;
    return errno == ERANGE ? -EBADMSG : errno == ENOTSUP ? -ENODATA : -errno;
}

/* A directory keeps its header, because the stored names go with that one. */
static void catch_up(const struct copy *copy, struct stored *stored)
{
    const struct logged_object *logged = logged_find(&copy->log, stored->version->object_id);
    AUTO(version_release) struct version *later = NULL;

    if (!logged)
        return;
    stored->writes = logged->writes;
    if (stored->directory < 0 && logged->generation > stored->version->generation &&
        version_open(copy->keyring, logged->header, &later) == 0) {
        version_release(stored->version);
        stored->version = TAKE(later);
    }
}

static bool is_from_later_epoch(const struct copy *copy, struct span stored)
{
    const struct volume_facts facts = keyring_facts(copy->keyring);
    struct header header;
    struct span sealed;

    return header_decode(stored, &header, &sealed) == 0 && header.epoch > facts.epoch &&
           memcmp(header.volume_id, facts.volume_id, VOLUME_ID_BYTES) == 0;
}

int stored_open(const struct copy *copy, int parent, const char *name, struct stored *out)
{
    uint8_t header[HEADER_BYTES_MAX];

    TRY(open_body(parent, name, out));
    int size = read_header(out->body, header);
    TRY(size);
    int result = version_open(copy->keyring, span_of(header, size), &out->version);
    if (result < 0)
        return is_from_later_epoch(copy, span_of(header, size)) ? -EKEYEXPIRED : result;
    if (copy->use_log)
        catch_up(copy, out);
    return S_ISDIR(out->version->meta.stat.st_mode) == (out->directory >= 0) ? 0 : -EMEDIUMTYPE;
}

void stored_close(struct stored *stored)
{
    close_scoped(&stored->directory);
    close_scoped(&stored->body);
    if (stored->version)
        version_release(stored->version);
    if (stored->spill)
        page_release(stored->spill);
    *stored = (struct stored)STORED_CLOSED;
}

int stored_read(const struct stored *stored, struct place place, size_t size, uint8_t *out,
                bool *unread)
{
    int result = 0;

    for (size_t done = 0; done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(stored->body, out + done, size - done, (off_t)(place.at * BLOCK_BYTES + done)));

        if (got < 0) {
            result = -EIO;
            if (unread)
                unread[done / BLOCK_BYTES] = true;
        }
        if (got <= 0) {
            /* A bad sector costs one block. */
            got = (ssize_t)MIN(size - done, got < 0 ? BLOCK_BYTES - done % BLOCK_BYTES : size);
            memset(out + done, 0, got);
        }
        done += got;
    }
    return result;
}

int stored_load_extensions(const struct copy *copy, struct stored *stored)
{
    const struct version *version = stored->version;
    const struct place place = layout_end(version->blocks);
    const struct logged_write *cursor = stored->writes;
    struct header header;

    stored->extensions = version->meta.extensions;
    if (!version->spill_bytes)
        return 0;
    AUTO_FREE uint8_t *buffer = malloc(version->spill_bytes);
    if (!buffer)
        return -ENOMEM;
    const int fetched = stored_read(stored, place, version->spill_bytes, buffer, NULL);
    version_header(version, &header);
    const uint8_t *bytes = buffer;
    int result;
    do
        result = spill_open(copy->keyring, &header, span_of(bytes, version->spill_bytes),
                            &stored->spill);
    while (result == -EBADMSG &&
           (bytes = logged_next(&cursor, place.at * BLOCK_BYTES, version->spill_bytes)));
    TRY(result < 0 && fetched < 0 ? fetched : result);
    return extensions_unpad(span_of(stored->spill->data, stored->spill->size), &stored->extensions);
}

bool is_stored_name(const char *name)
{
    uint8_t hash[NAME_HASH_BYTES];

    return text_unhex(name, hash, sizeof hash) == 0;
}

bool is_own_failure(int result)
{
    return result == -ENOMEM || result == -EMFILE || result == -ENFILE;
}

bool is_damage(int result)
{
    return result == -EBADMSG || result == -ENOENT || result == -ENODATA ||
           result == -EMEDIUMTYPE || result == -EPROTONOSUPPORT || result == -EKEYEXPIRED;
}

static int find_header(int parent, const char *name)
{
    SCOPED(stored_close) struct stored stored = STORED_CLOSED;
    uint8_t header[HEADER_BYTES_MAX];

    TRY(open_body(parent, name, &stored));
    return read_header(stored.body, header);
}

/* One lost header is damage, from which the rest can be saved. */
static bool lacks_xattrs(int root)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};

    if (find_header(root, ".") != -ENODATA || dir_names_read(root, &names) < 0)
        return false;
    for (const char *name; (name = dir_names_next(&names));)
        if (is_stored_name(name) && find_header(root, name) >= 0)
            return false;
    return true;
}

int offline_read_record(const char *stored, uint8_t **record, size_t *size, struct fault *fault)
{
    AUTO_CLOSE int root = open(stored, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = root < 0 ? -errno : copy_open_file(root, VOLUME_RECORD_NAME);
    AUTO_FREE uint8_t *bytes = malloc(RECORD_BYTES_MAX);
    int result = fd < 0 ? fd : bytes ? fd_read_all(fd, bytes, RECORD_BYTES_MAX, size) : -ENOMEM;

    if (result == -EFBIG && record_peek(span_of(bytes, RECORD_BYTES_MAX),
                                        &(struct record_summary){0}) == -EPROTONOSUPPORT)
        return record_explain(-EPROTONOSUPPORT, fault);
    if (result == -EFBIG || result == -EMEDIUMTYPE)
        return FAIL(fault, FAULT_INTEGRITY,
                    "%.400s/" VOLUME_RECORD_NAME " is no volume record; take it from another copy",
                    stored);
    if (result == -EACCES)
        return FAIL(fault, FAULT_DENIED,
                    "you may not read %.400s; have root give it to you with `chown -R`", stored);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot read %.400s/" VOLUME_RECORD_NAME ": %s; %s", stored,
                    strerror(-result),
                    result == -EIO ? "check the disk, or take it from another copy"
                                   : "name a copy of the server's folder export/NAME");
    if (lacks_xattrs(root))
        return FAIL(fault, FAULT_OTHER,
                    "%.400s was copied without xattrs, which hold each file's key; copy it again "
                    "with `cp -a`, `rsync -aH -X` or `tar --xattrs` (to pack and to unpack), onto "
                    "a file system such as ext4",
                    stored);
    *record = TAKE(bytes);
    return 0;
}

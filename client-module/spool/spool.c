#include "client-module/spool/spool.h"

#include "common/files.h"
#include "common/text.h"
#include "format/digest.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <time.h>

#define EXTENSION ".spool"
#define REFUSED_TAG "-refused"
#define TURNS_NAME "spool.lock"

enum {
    HOST_SHOWN_BYTES = 32,
    TAG_BYTES = 8,
};

int spool_folder_open(bool make)
{
    return state_subfolder_open("spool", make);
}

bool spool_folder_lasts(int folder)
{
    struct statfs facts;

    return fstatfs(folder, &facts) == 0 && facts.f_type != TMPFS_MAGIC &&
           facts.f_type != RAMFS_MAGIC && facts.f_type != OVERLAYFS_SUPER_MAGIC;
}

int spool_folder_await_turn(int folder, const uint8_t volume_id[VOLUME_ID_BYTES])
{
    const int fd = openat(folder, "../" TURNS_NAME, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    uint32_t byte;

    memcpy(&byte, volume_id, sizeof byte);
    if (fd >= 0)
        (void)TEMP_FAILURE_RETRY(fcntl(
            fd, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK, .l_start = byte, .l_len = 1}));
    return fd;
}

/* Empty if the kernel does not say. */
static void read_boot_id(char out[256])
{
    AUTO_CLOSE int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    size_t size = 0;

    if (fd < 0 || fd_read_all(fd, out, 255, &size) < 0)
        size = 0;
    out[size] = '\0';
}

static void make_suffix(time_t now, char out[256])
{
    char host[HOST_NAME_MAX + 1] = "";
    char date[32] = "";
    struct tm local;
    int length = 0;

    gethostname(host, HOST_NAME_MAX);
    while (length < HOST_SHOWN_BYTES &&
           (isalnum((unsigned char)host[length]) || host[length] == '-'))
        length++;
    if (localtime_r(&now, &local))
        (void)strftime(date, sizeof date, "%Y-%m-%d-%H%M%S", &local);
    (void)snprintf(out, 256, ".conflict-%.*s-%s", length, host, date);
}

/* A part of a spool's name. */
struct tag {
    char text[sizeof "-v" + 2 * (size_t)TAG_BYTES];
};

static struct tag tag_of(char letter, const uint8_t *bytes)
{
    struct tag tag = {{'-', letter}};

    text_hex(bytes, TAG_BYTES, tag.text + 2);
    return tag;
}

static int tag_of_share(const char *share, struct tag *out)
{
    uint8_t digest[DIGEST_BYTES];

    TRY(digest_of(span_of_text(share), digest));
    *out = tag_of('s', digest);
    return 0;
}

bool spool_is_of_volume(const struct spool *spool, const uint8_t volume_id[VOLUME_ID_BYTES])
{
    return strstr(spool->name, tag_of('v', volume_id).text);
}

bool spool_is_of_share(const struct spool *spool, const char *share)
{
    struct tag tag;

    return tag_of_share(share, &tag) == 0 && strstr(spool->name, tag.text);
}

static struct spool *spool_new(int folder)
{
    struct spool *spool = malloc(sizeof *spool);

    if (spool)
        *spool = (struct spool){folder, .fd = -1, .appending = PTHREAD_MUTEX_INITIALIZER};
    return spool;
}

static void unmap(struct spool *spool)
{
    if (spool->file.size)
        munmap((void *)spool->file.data, spool->file.size);
    spool->file = spool->frames = span_of(NULL, 0);
}

void spool_close(struct spool *spool)
{
    unmap(spool);
    close_scoped(&spool->fd);
    free(spool);
}

int spool_move(struct spool *spool, struct spool **out)
{
    *out = spool_new(spool->folder);
    if (!*out)
        return -ENOMEM;
    memcpy((*out)->name, spool->name, sizeof spool->name);
    (*out)->fd = spool->fd;
    spool->fd = -1;
    return 0;
}

static int append(struct spool *spool, struct span bytes)
{
    WITH_LOCK(&spool->appending);
    const int result =
        bytes.size > SPOOL_BYTES_MAX - spool->size ? -ENOSPC : fd_write_all(spool->fd, bytes);

    if (result == 0)
        spool->size += bytes.size;
    else if (ftruncate(spool->fd, (off_t)spool->size))
        spool->size = SPOOL_BYTES_MAX; /* nothing may follow a torn frame */
    return result;
}

static int write_head(struct spool *spool, const struct spool_owner *owner)
{
    AUTO_FREE uint8_t *record = NULL;
    struct spool_head head = spool->head;

    TRY(keyring_copy_record(owner->keyring, &record, &head.record.size));
    head.record.data = record;
    head.share = span_of_text(owner->share);
    AUTO_FREE uint8_t *bytes = malloc(spool_head_room(&head));
    struct writer out = writer_of(bytes, spool_head_room(&head));

    if (!bytes)
        return -ENOMEM;
    TRY(spool_head_encode(&out, &head));
    return append(spool, writer_span(&out));
}

int spool_create(int folder, const struct spool_owner *owner, uint64_t first_serial,
                 struct spool **out)
{
    AUTO(spool_close) struct spool *spool = spool_new(folder);
    const struct volume_facts facts = keyring_facts(owner->keyring);
    struct tag share;
    struct timespec now;

    if (!spool)
        return -ENOMEM;
    clock_gettime(CLOCK_REALTIME, &now);
    spool->head = (struct spool_head){.epoch = facts.epoch,
                                      .mount_id = owner->mount_id,
                                      .first_serial = first_serial,
                                      .made = now.tv_sec};
    TRY(random_fill(spool->head.file_id, OBJECT_ID_BYTES));
    memcpy(spool->head.volume_id, facts.volume_id, VOLUME_ID_BYTES);
    read_boot_id(spool->head.boot_id);
    TRY(text_format(spool->head.principal, sizeof spool->head.principal, "%s", owner->principal));
    make_suffix(now.tv_sec, spool->head.suffix);
    TRY(tag_of_share(owner->share, &share));
    /* Names sort by age. */
    TRY(text_format(spool->name, sizeof spool->name, "%012jd.%09ld%s%s%s" EXTENSION,
                    (intmax_t)now.tv_sec, now.tv_nsec, tag_of('v', facts.volume_id).text,
                    share.text, tag_of('f', spool->head.file_id).text));
    spool->fd = openat(folder, spool->name, O_RDWR | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (spool->fd < 0)
        return -errno;
    /* If spool_each has met the empty file first, it is gone. */
    const int result = spool_take(spool) ?: write_head(spool, owner);

    if (result < 0)
        return spool_remove(spool) ?: result;
    *out = TAKE(spool);
    return 0;
}

static int append_frame(struct spool *spool, const struct keyring *keyring,
                        struct spool_frame frame, struct span plain)
{
    AUTO_FREE uint8_t *bytes = malloc(plain.size + SPOOL_FRAME_OVERHEAD_BYTES);

    if (!bytes)
        return -ENOMEM;
    TRY(spool_frame_seal(keyring, &spool->head, frame, plain, bytes));
    return append(spool, span_of(bytes, plain.size + SPOOL_FRAME_OVERHEAD_BYTES));
}

int spool_append(struct spool *spool, const struct keyring *keyring, uint64_t serial,
                 const struct operation *operation)
{
    const size_t room = operation_room(operation);
    AUTO_FREE uint8_t *plain = malloc(room);
    struct writer out = writer_of(plain, room);

    if (!plain)
        return -ENOMEM;
    operation_encode(&out, operation);
    TRY(out.size > OPERATION_BYTES_MAX ? -EFBIG : writer_end(&out));
    return append_frame(spool, keyring, (struct spool_frame){FRAME_OPERATION, .serial = serial},
                        writer_span(&out));
}

void spool_note_delivered(struct spool *spool, const struct keyring *keyring, uint64_t serial)
{
    (void)!append_frame(spool, keyring, (struct spool_frame){FRAME_DELIVERED, .serial = serial},
                        span_of("", 0));
}

bool spool_was_refused(const struct spool *spool)
{
    return strstr(spool->name, REFUSED_TAG);
}

void spool_note_refused(struct spool *spool)
{
    const int stem = (int)(strlen(spool->name) - strlen(EXTENSION));
    char name[sizeof spool->name];

    if (!spool_was_refused(spool) &&
        text_format(name, sizeof name, "%.*s" REFUSED_TAG EXTENSION, stem, spool->name) == 0 &&
        renameat(spool->folder, spool->name, spool->folder, name) == 0)
        memcpy(spool->name, name, sizeof name);
}

int spool_cut(struct spool *spool, struct span sound)
{
    const uint64_t size = spool->file.size - (spool->frames.size - sound.size);

    if (size == spool->file.size)
        return 0;
    if (ftruncate(spool->fd, (off_t)size))
        return -errno;
    spool->size = size;
    return 0;
}

int spool_sync(const struct spool *spool)
{
    return fsync(spool->fd) || fsync(spool->folder) ? -errno : 0;
}

int spool_remove(const struct spool *spool)
{
    return unlinkat(spool->folder, spool->name, 0) && errno != ENOENT ? -errno : 0;
}

int spool_read(struct spool *spool)
{
    char boot_id[256];
    struct stat status;

    unmap(spool);
    if (fstat(spool->fd, &status))
        return -errno;
    if ((uint64_t)status.st_size > SPOOL_BYTES_MAX || !S_ISREG(status.st_mode))
        return -EBADMSG;
    if (!status.st_size)
        return -ENODATA;
    const void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, spool->fd, 0);

    if (bytes == MAP_FAILED)
        return -errno;
    spool->file = span_of(bytes, status.st_size);
    spool->size = status.st_size;
    struct reader in = reader_of(spool->file);

    TRY(spool_head_decode(&in, &spool->head));
    spool->frames = in.rest;
    read_boot_id(boot_id);
    spool->after_reboot = strcmp(boot_id, spool->head.boot_id) != 0;
    return 0;
}

static bool is_taken(const struct spool *spool)
{
    struct flock lock = {.l_type = F_WRLCK};

    return fcntl(spool->fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;
}

int spool_take(struct spool *spool)
{
    struct stat status;

    if (fcntl(spool->fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}))
        return errno == EAGAIN || errno == EACCES ? -EBUSY : -errno;
    if (fstat(spool->fd, &status))
        return -errno;
    return status.st_nlink ? 0 : -ENOENT;
}

static int is_spool(const struct dirent *entry)
{
    const char *extension = strrchr(entry->d_name, '.');

    return extension && strcmp(extension, EXTENSION) == 0;
}

static int visit_one(int folder, const char *name, spool_visitor *visit, void *context)
{
    AUTO(spool_close) struct spool *spool = spool_new(folder);

    if (!spool)
        return -ENOMEM;
    TRY(text_format(spool->name, sizeof spool->name, "%s", name));
    spool->fd = openat(folder, name, O_RDWR | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (spool->fd < 0)
        return errno == ENOENT ? 0 : visit(spool, -errno, context);
    /* Its holder may cut a torn frame off, which would take a mapping's pages with it. */
    if (is_taken(spool))
        return 0;
    const int result = spool_read(spool);

    if (result != -ENODATA)
        return visit(spool, result, context);
    return spool_take(spool) == 0 && spool_read(spool) == -ENODATA ? spool_remove(spool) : 0;
}

int spool_each(int folder, spool_visitor *visit, void *context)
{
    AUTO_FREE struct dirent **entries = NULL;
    const int count = scandirat(folder, ".", &entries, is_spool, alphasort);
    int result = count < 0 ? -errno : 0;

    for (int i = 0; i < count; i++) {
        result = result ?: visit_one(folder, entries[i]->d_name, visit, context);
        free(entries[i]);
    }
    return result;
}

static int take_operation(struct spool_cursor *cursor, uint64_t after)
{
    const struct spool_head *head = &cursor->spool->head;
    struct reader rest = cursor->in;
    struct spool_frame frame;
    size_t size;

    TRY(spool_frame_take(&rest, head, &frame));
    const bool is_wanted = frame.kind == FRAME_OPERATION && frame.serial > after;

    if (is_wanted) {
        free(TAKE(cursor->plain));
        TRY(spool_frame_open(cursor->keyring, head, &frame, &cursor->plain, &size));
        TRY(operation_decode(span_of(cursor->plain, size), &cursor->operation));
        cursor->serial = frame.serial;
    }
    cursor->in = rest;
    return is_wanted;
}

int spool_next(struct spool_cursor *cursor, uint64_t after)
{
    int result = 0;

    while (result == 0 && cursor->in.rest.size)
        result = take_operation(cursor, after);
    if (result == -EBADMSG)
        spool_frame_seek(&cursor->in, &cursor->spool->head);
    return result;
}

void spool_cursor_close(struct spool_cursor *cursor)
{
    free(TAKE(cursor->plain));
}

#include "server/import/tree.h"

#include "common/descent.h"
#include "common/files.h"
#include "common/text.h"
#include "format/digest.h"
#include "format/listing.h"
#include "format/mirror.h"
#include "format/published.h"
#include "server/clone.h"
#include "server/tree_walk.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>

/* While it runs: a name for each file that has several, by its inode in the copy. */
#define LINKS_NAME "rtnfs.links"

struct copy {
    struct tree_import *import;
    struct descent to;
    int links;
};

struct facts {
    uint8_t stored[HEADER_BYTES_MAX];
    size_t stored_size;
    struct header header;
    mode_t mode;
    const struct person *owner;
};

static int create_file(int directory, const char *name)
{
    const int fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

    return fd < 0 ? -errno : fd;
}

int tree_write_file(int directory, const char *name, struct span bytes)
{
    AUTO_CLOSE int fd = create_file(directory, name);

    TRY(fd);
    return fd_write_all(fd, bytes) ?: clone_finish(fd);
}

static int make_directory(int parent, const char *name, mode_t mode)
{
    return mkdirat(parent, name, mode) ? -errno : directory_open_at(parent, name);
}

static int read_facts(const struct tree_import *import, int fd, struct facts *out)
{
    const ssize_t size = fgetxattr(fd, HEADER_XATTR, out->stored, sizeof out->stored);
    struct span sealed;
    uint16_t mode;

    if (size < 0 || fgetxattr(fd, MIRROR_MODE_XATTR, &mode, sizeof mode) != sizeof mode)
        return -ENODATA;
    out->stored_size = size;
    out->mode = be16toh(mode);
    TRY(header_decode(span_of(out->stored, size), &out->header, &sealed));
    /* Rules and quotas go by the volume that a header names. */
    if (out->mode > LISTED_MODE_MAX ||
        memcmp(out->header.volume_id, import->record->volume_id, VOLUME_ID_BYTES) != 0)
        return -EBADMSG;
    return people_find(import->people, out->header.principal, &out->owner, import->fault);
}

static int give(int fd, const struct facts *facts, mode_t mode)
{
    return fchown(fd, facts->owner->user.uid, facts->owner->user.gid) || fchmod(fd, mode) ? -errno
                                                                                          : 0;
}

static int copy_body(int from, int directory, const char *name, const struct facts *facts,
                     mode_t mode)
{
    AUTO_CLOSE int to = create_file(directory, name);
    struct clone_loss loss = {0};
    struct stat status;

    TRY(to);
    if (fstat(from, &status))
        return -errno;
    status.st_size = MIN(status.st_size,
                         (off_t)layout_body_bytes(facts->header.blocks, facts->header.spill_bytes));
    TRY(clone_contents(from, to, &status, &(uint64_t){0}, &loss));
    if (loss.bytes)
        return -EIO;
    if (fsetxattr(to, HEADER_XATTR, facts->stored, facts->stored_size, 0))
        return -errno;
    return give(to, facts, mode) ?: clone_finish(to);
}

static int copy_file(struct copy *copy, int from_directory, const char *name,
                     const struct stat *status)
{
    const int directory = descent_fd(&copy->to);
    struct facts facts;
    char inode[48];

    TRY(text_format(inode, sizeof inode, "%jx-%jx", (uintmax_t)status->st_dev,
                    (uintmax_t)status->st_ino));
    if (status->st_nlink > 1 && linkat(copy->links, inode, directory, name, 0) == 0) {
        copy->import->links++;
        return 0;
    }
    if (status->st_nlink > 1 && errno != ENOENT)
        return -errno;
    AUTO_CLOSE int from = file_open_regular(from_directory, name);

    TRY(from < 0 ? from : read_facts(copy->import, from, &facts));
    TRY(copy_body(from, directory, name, &facts, facts.mode | S_IRUSR | S_IWUSR));
    return status->st_nlink > 1 && linkat(directory, name, copy->links, inode, 0) ? -errno : 0;
}

static int begin_directory(struct copy *copy, int from, int to)
{
    AUTO_CLOSE int body = file_open_regular(from, DIRECTORY_BODY_NAME);
    struct facts facts;

    TRY(body < 0 ? body : read_facts(copy->import, body, &facts));
    if (!copy->to.depth &&
        memcmp(facts.header.object_id, copy->import->record->root_id, OBJECT_ID_BYTES) != 0)
        return -EBADMSG;
    TRY(copy_body(body, to, DIRECTORY_BODY_NAME, &facts, (facts.mode | S_IRWXU) & ACCESSPERMS));
    TRY(give(to, &facts, facts.mode | S_IRWXU));
    return descent_enter(&copy->to, to);
}

static int enter_directory(int from, const char *name, void *argument)
{
    struct copy *copy = argument;
    AUTO_CLOSE int to = make_directory(descent_fd(&copy->to), name, 0700);

    return to < 0 ? to : begin_directory(copy, from, to);
}

static int copy_entry(int directory, const char *name, const struct stat *status, void *argument)
{
    struct copy *copy = argument;

    copy->import->names++;
    if (S_ISDIR(status->st_mode))
        return descent_leave(&copy->to);
    return S_ISREG(status->st_mode) ? copy_file(copy, directory, name, status) : -EMEDIUMTYPE;
}

static bool is_no_object(const char *name)
{
    uint8_t hash[NAME_HASH_BYTES];

    return text_unhex(name, hash, sizeof hash) < 0;
}

static void copy_close(struct copy *copy)
{
    descent_close(&copy->to);
    close_scoped(&copy->links);
}

static int explain(const struct tree_import *import, const char *name, int result)
{
    if (result == -ENODATA)
        return FAIL(import->fault, FAULT_INTEGRITY,
                    "%s in the copy has lost its xattrs; move a mirror only with `cp -a`, `rsync "
                    "-aHX` or `tar --xattrs`",
                    name);
    if (result == -EPROTONOSUPPORT)
        return FAIL(import->fault, FAULT_OTHER,
                    "%s in the copy is in a newer format; upgrade rtnfs", name);
    if (result == -EBADMSG || result == -EMEDIUMTYPE || result == -ENOENT || result == -ELOOP ||
        result == -EFBIG)
        return FAIL(import->fault, FAULT_INTEGRITY,
                    "%s in the copy is damaged, too large, or no part of this volume; run 'rtnfs "
                    "mirror --all', or take another copy",
                    name);
    return result;
}

static int remove_links(const struct copy *copy)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};

    TRY(dir_names_read(copy->links, &names));
    for (const char *name; (name = dir_names_next(&names));)
        if (unlinkat(copy->links, name, 0))
            return -errno;
    return unlinkat(copy->import->to, LINKS_NAME, AT_REMOVEDIR) ? -errno : 0;
}

static int copy_objects(struct tree_import *import)
{
    SCOPED(copy_close)
    struct copy copy = {import, .links = make_directory(import->to, LINKS_NAME, 0700)};
    struct tree_walk walk = {.visit = copy_entry,
                             .enter = enter_directory,
                             .skips = is_no_object,
                             .argument = &copy,
                             .crosses_mounts = true};

    TRY(copy.links);
    TRY(explain(import, DIRECTORY_BODY_NAME, begin_directory(&copy, import->from, import->to)));
    TRY(explain(import, walk.name, tree_walk(import->from, &walk)));
    return remove_links(&copy);
}

static int copy_segment(int from, int to, const struct segment_name *segment)
{
    AUTO_FREE uint8_t *bytes = NULL;
    char name[SEGMENT_NAME_BYTES];
    uint8_t digest[DIGEST_BYTES];
    size_t size = 0;

    segment_spell(segment->digest, name);
    TRY(file_read_regular(from, name, SEGMENT_BYTES_MAX, &bytes, &size));
    TRY(digest_of(span_of(bytes, size), digest));
    if (memcmp(digest, segment->digest, sizeof digest) != 0)
        return -EBADMSG;
    const int result = tree_write_file(to, name, span_of(bytes, size));

    return result == -EEXIST ? 0 : result;
}

static int copy_ledger(const struct tree_import *import)
{
    AUTO_CLOSE int from = directory_open_at(import->from, PUBLISHED_NAME);
    AUTO_FREE struct published_index *index = malloc(sizeof *index);
    AUTO_FREE uint8_t *bytes = NULL;
    size_t size = 0;

    if (from < 0)
        return from == -ENOENT ? 0 : from == -ENOTDIR ? -EMEDIUMTYPE : from;
    TRY(index ? file_read_regular(from, PUBLISHED_INDEX_NAME, INDEX_BYTES_MAX, &bytes, &size)
              : -ENOMEM);
    TRY(published_index_decode(span_of(bytes, size), index));
    AUTO_CLOSE int to = make_directory(import->to, PUBLISHED_NAME, 0755);

    TRY(to);
    for (unsigned i = 0; i < index->segment_count; i++)
        TRY(copy_segment(from, to, &index->segments[i]));
    return tree_write_file(to, PUBLISHED_INDEX_NAME, span_of(bytes, size));
}

int tree_import(struct tree_import *import)
{
    TRY(explain(import, PUBLISHED_NAME, copy_ledger(import)));
    return copy_objects(import);
}

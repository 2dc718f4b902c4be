#include "client-module/source/copy.h"

#include "common/files.h"
#include "format/header.h"
#include "format/stage.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/xattr.h>

ssize_t copy_read_file(int fd, uint8_t *out, size_t size, off_t offset)
{
    TRY(fd);
    const ssize_t got = TEMP_FAILURE_RETRY(pread(fd, out, size, offset));

    return got < 0 ? -errno : got;
}

void copy_node_close(struct copy_node *node)
{
    close_scoped(&node->fd);
    *node = COPY_NODE_CLOSED;
}

static int live_find(struct copy_tree *tree, struct copy_node directory, const char *name,
                     struct copy_node *out)
{
    (void)tree;
    TRY(directory.fd);
    int fd = file_open_regular(directory.fd, name);
    const bool is_directory = fd == -EMEDIUMTYPE;

    if (is_directory)
        fd = directory_open_at(directory.fd, name);
    TRY(fd == -ENOTDIR || fd == -ELOOP ? -EMEDIUMTYPE : fd);
    *out = (struct copy_node){fd, .is_directory = is_directory};
    return 0;
}

static int live_list(struct copy_tree *tree, struct copy_node directory, struct dir_names *out)
{
    (void)tree;
    return dir_names_read(directory.fd, out);
}

static int live_read_header(struct copy_source *copy, uint8_t *out)
{
    TRY(copy->body);
    const ssize_t size = fgetxattr(copy->body, "user." KEY_HEADER, out, HEADER_BYTES_MAX);

    if (size < 0)
        return errno == ERANGE ? -EBADMSG : errno == ENOTSUP ? -ENODATA : -errno;
    return (int)size;
}

static ssize_t live_read_body(const struct copy_source *copy, uint8_t *out, size_t size,
                              off_t offset)
{
    return copy_read_file(copy->body, out, size, offset);
}

struct copy_tree copy_live_tree = {live_find, live_list, live_read_header, live_read_body};

static void read_range(const struct copy_source *copy, struct source_range *range, uint8_t *buffer)
{
    const size_t size = range->count * BLOCK_BYTES;
    const off_t offset = (off_t)(range->first.at * BLOCK_BYTES);
    size_t done = 0;

    for (ssize_t got = 1; got > 0 && done < size; done += MAX(got, 0))
        got = copy->tree->read_body(copy, buffer + done, size - done, offset + (off_t)done);
    range->data = span_of(buffer, done);
}

static int copy_read(struct source *source, struct span *header, struct source_range *ranges,
                     unsigned count)
{
    struct copy_source *copy = (struct copy_source *)source;
    size_t size = HEADER_BYTES_MAX;

    for (unsigned i = 0; i < count; i++)
        size += ranges[i].count * BLOCK_BYTES;
    uint8_t *at = realloc(copy->buffer, size);

    if (!at)
        return -ENOMEM;
    copy->buffer = at;
    for (unsigned i = 0; i < count; at += ranges[i++].count * BLOCK_BYTES)
        read_range(copy, &ranges[i], at);
    if (!header)
        return 0;
    const int header_size = copy->tree->read_header(copy, at);

    TRY(header_size);
    *header = span_of(at, header_size);
    return 0;
}

static int copy_confirm_end(struct source *source, uint64_t offset)
{
    const struct copy_source *copy = (struct copy_source *)source;
    uint8_t more;

    return copy->tree->read_body(copy, &more, 1, (off_t)offset) ? -EIO : 0;
}

static const uint8_t *copy_alternative(struct source *source, struct place place, size_t size,
                                       unsigned number)
{
    return logged_bytes(((struct copy_source *)source)->writes, place.at * BLOCK_BYTES, size,
                        number);
}

int copy_source_open(struct copy_tree *tree, struct copy_node directory, const char *name,
                     struct copy_source *out)
{
    static const struct source_ops ops = {copy_read, copy_confirm_end, copy_alternative};
    const struct copy_node *node = &out->node;

    *out = COPY_SOURCE_CLOSED;
    out->source.ops = &ops;
    out->tree = tree;
    TRY(tree->find(tree, directory, name, &out->node));
    out->body = node->is_directory && node->fd >= 0
                    ? file_open_regular(node->fd, DIRECTORY_BODY_NAME)
                    : node->fd;
    return 0;
}

void copy_source_close(struct copy_source *copy)
{
    if (copy->node.is_directory)
        close_scoped(&copy->body);
    copy_node_close(&copy->node);
    free(copy->buffer);
    *copy = COPY_SOURCE_CLOSED;
}

#include "tools/mirror/body.h"

#include "format/digest.h"
#include "object/view.h"

#include <string.h>
#include <sys/xattr.h>

struct body *body_new(int fd)
{
    struct body *body = calloc(1, sizeof *body);

    if (!body) {
        close_scoped(&fd);
        return NULL;
    }
    body->fd = fd;
    body->under = -1;
    return body;
}

void body_free(struct body *body)
{
    close_scoped(&body->fd);
    free(body->patches);
    free(body);
}

int body_load(struct body *body)
{
    struct span sealed;

    TRY(body->fd);
    const ssize_t size = fgetxattr(body->fd, HEADER_XATTR, body->stored, sizeof body->stored);

    if (size < 0)
        return -errno;
    body->stored_size = size;
    return header_decode(span_of(body->stored, size), &body->header, &sealed);
}

int body_add_patch(struct body *body, struct patch patch)
{
    if (body->patch_count == body->patch_capacity) {
        const size_t capacity = 2 * body->patch_capacity + 4;
        struct patch *patches = reallocarray(body->patches, capacity, sizeof *patches);

        if (!patches)
            return -ENOMEM;
        body->patches = patches;
        body->patch_capacity = capacity;
    }
    body->patches[body->patch_count++] = patch;
    return 0;
}

static int place_against(const void *place, const void *element)
{
    const uint64_t at = *(const uint64_t *)place;
    const struct patch *patch = element;

    return at < patch->first ? -1 : at >= patch->first + patch->count;
}

static int compare_patches(const void *left, const void *right)
{
    return place_against(&((const struct patch *)left)->first, right);
}

void body_sort_patches(struct body *body)
{
    if (body->patch_count)
        qsort(body->patches, body->patch_count, sizeof *body->patches, compare_patches);
}

int places_read(int fd, uint64_t first, size_t count, uint8_t *out)
{
    const size_t size = count * BLOCK_BYTES;
    size_t done = 0;

    for (ssize_t got = 1; got && done < size; done += got) {
        got = TEMP_FAILURE_RETRY(
            pread(fd, out + done, size - done, (off_t)(first * BLOCK_BYTES + done)));
        if (got < 0)
            return -errno;
    }
    memset(out + done, 0, size - done);
    return 0;
}

int places_write(int fd, uint64_t first, struct span bytes)
{
    for (size_t done = 0; done < bytes.size;) {
        const ssize_t put = TEMP_FAILURE_RETRY(
            pwrite(fd, bytes.data + done, bytes.size - done, (off_t)(first * BLOCK_BYTES + done)));

        if (put < 0)
            return -errno;
        done += put;
    }
    return 0;
}

int places_check(struct span bytes, const uint8_t digest[DIGEST_BYTES])
{
    uint8_t own[DIGEST_BYTES];

    TRY(digest_of(bytes, own));
    return memcmp(own, digest, sizeof own) == 0 ? 0 : VERDICT_DAMAGED;
}

int body_read(const struct body *body, uint64_t first, size_t count, uint8_t *out)
{
    const bool is_own =
        body->under < 0 || (body->patch_count && bsearch(&first, body->patches, body->patch_count,
                                                         sizeof *body->patches, place_against));

    return places_read(is_own ? body->fd : body->under, first, count, out);
}

int body_entry(struct body *body, unsigned level, uint64_t index, const uint8_t **out)
{
    static const uint8_t hole[ENTRY_BYTES];
    const uint64_t blocks = body->header.blocks;
    unsigned at = layout_height(blocks);

    *out = hole;
    if (!blocks || index > layout_index(level, blocks - 1))
        return 0;
    if (level > at)
        return -ENOENT;
    for (*out = body->header.top[layout_index(at - level, index)];
         at > level && !entry_is_hole(*out); at--) {
        __typeof__(*body->pages) *page = &body->pages[at - 1];

        if (memcmp(page->digest, *out, DIGEST_BYTES) != 0) {
            memset(page->digest, 0, DIGEST_BYTES);
            TRY(body_read(body, layout_place(at, layout_index(at - level, index)).at, 1,
                          page->bytes));
            TRY(places_check(span_of(page->bytes, BLOCK_BYTES), *out));
            memcpy(page->digest, *out, DIGEST_BYTES);
        }
        *out = page->bytes + layout_index(at - 1 - level, index) % PAGE_ENTRIES * ENTRY_BYTES;
    }
    return 0;
}

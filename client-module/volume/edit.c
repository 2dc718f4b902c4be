#include "client-module/volume/edit.h"

#include "client-module/volume/extensions.h"
#include "client-module/volume/spill.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"

#include <sys/param.h>

/* Half of GCM's bound for random nonces. The rest is for blocks that were sent but not counted. */
#define KEY_USES_MAX (UINT64_C(1) << 31)

int block_run_seal(struct block_run *run, const struct keyring *keyring,
                   const struct header_key *key, uint64_t first, size_t count, const uint8_t *plain)
{
    AUTO(block_cipher_free) struct block_cipher *cipher = NULL;
    AUTO_FREE uint8_t *stored = NULL;
    uint8_t(*entries)[ENTRY_BYTES];

    if (run->first == first && run->count == count && run->plain == plain &&
        run->key.index == key->index &&
        memcmp(run->key.wrapped, key->wrapped, WRAPPED_KEY_BYTES) == 0)
        return 0;
    block_run_clear(run);
    if (count == 0)
        return 0;
    stored = malloc(count * (BLOCK_BYTES + ENTRY_BYTES));
    if (!stored)
        return -ENOMEM;
    entries = (void *)(stored + count * BLOCK_BYTES);
    TRY(keyring_block_cipher(keyring, key->epoch, key->wrapped, key->index, &cipher));
    TRY(block_seal(cipher, first, count, plain, stored, entries));
    *run = (struct block_run){first, count, plain, *key, TAKE(stored), entries};
    return 0;
}

void block_run_clear(struct block_run *run)
{
    free(run->stored);
    *run = (struct block_run){0};
}

const struct header_key *edit_key(const struct edit *edit)
{
    return &edit->header.keys[edit->header.key_count - 1];
}

static bool index_is_taken(const struct header *header, uint8_t index)
{
    for (unsigned i = 0; i < header->key_count; i++)
        if (header->keys[i].index == index)
            return true;
    return false;
}

static int add_key(struct edit *edit)
{
    struct header *header = &edit->header;
    struct header_key key = {.epoch = header->epoch};

    if (header->key_count == HEADER_KEYS_MAX) {
        log_error("a file has worn out all %d of its data keys; copy it to a new file",
                  HEADER_KEYS_MAX);
        return -ENOSPC;
    }
    while (index_is_taken(header, key.index))
        key.index++;
    TRY(keyring_new_key(edit->volume->keyring, key.epoch, key.wrapped));
    header->keys[header->key_count++] = key;
    return 0;
}

static void drop_unused_keys(struct header *header)
{
    uint8_t kept = 0;

    for (unsigned i = 0; i < header->key_count; i++)
        if (header->keys[i].live || i + 1 == header->key_count)
            header->keys[kept++] = header->keys[i];
    header->key_count = kept;
}

/* Starts the next generation, with this mount first among the writers. */
static void sign_on(struct header *header, uint64_t writer_id)
{
    unsigned old = 0;

    while (old < header->writer_count && header->writers[old].id != writer_id)
        old++;
    if (old == header->writer_count && old < HEADER_WRITERS_MAX)
        header->writer_count++;
    memmove(header->writers + 1, header->writers,
            MIN(old, HEADER_WRITERS_MAX - 1) * sizeof *header->writers);
    header->writers[0] = (struct header_writer){writer_id, ++header->generation};
}

void edit_open(struct edit *edit, struct view *view)
{
    edit->volume = view->object->volume;
    edit->view = view;
    edit->meta = view->version->meta;
    version_header(view->version, &edit->header);
    sign_on(&edit->header, edit->volume->writer_id);
}

int edit_prepare_key(struct edit *edit)
{
    return edit_key(edit)->uses < KEY_USES_MAX ? 0 : add_key(edit);
}

static void set_extensions(struct edit *edit, struct page *list, size_t size)
{
    if (edit->extensions)
        page_release(edit->extensions);
    edit->extensions = list;
    edit->meta.extensions = span_of(list->data, size);
}

static int set_target(struct edit *edit, const char *target)
{
    struct page *list;
    struct writer out;

    if (strlen(target) > LINK_TARGET_BYTES_MAX)
        return -ENAMETOOLONG;
    list = page_new(LINK_TARGET_BYTES_MAX + 8);
    if (!list)
        return -ENOMEM;
    out = writer_of(list->data, list->size);
    extensions_put_target(&out, target);
    set_extensions(edit, list, out.size);
    edit->meta.stat.st_size = (off_t)strlen(target);
    return 0;
}

int edit_create(struct edit *edit, struct volume *volume, const uint8_t *id,
                const struct store_new *what)
{
    struct header *header = &edit->header;

    edit->volume = volume;
    header->suite = volume->facts.suite;
    header->epoch = volume->facts.epoch;
    memcpy(header->volume_id, volume->facts.volume_id, VOLUME_ID_BYTES);
    if (id)
        memcpy(header->object_id, id, OBJECT_ID_BYTES);
    else
        TRY(random_fill(header->object_id, OBJECT_ID_BYTES));
    TRY(text_format(header->principal, sizeof header->principal, "%s", volume->principal));
    sign_on(header, volume->writer_id);
    TRY(add_key(edit));
    edit->meta.stat.st_mode = what->type;
    edit->meta.stat.st_rdev = what->rdev;
    edit->meta.stat.st_nlink = S_ISDIR(what->type) ? 2 : 1;
    if (S_ISDIR(what->type))
        TRY(keyring_new_key(volume->keyring, header->epoch, edit->meta.name_key));
    if (S_ISLNK(what->type))
        TRY(set_target(edit, what->target));
    return edit_change(edit, &what->initial);
}

void edit_close(struct edit *edit)
{
    for (size_t i = 0; i < edit->draft_count; i++)
        if (edit->drafts[i].page)
            page_release(edit->drafts[i].page);
    for (size_t i = 0; i < edit->piece_count; i++)
        if (edit->pieces[i].owner)
            page_release(edit->pieces[i].owner);
    free(edit->drafts);
    free(edit->pieces);
    if (edit->extensions)
        page_release(edit->extensions);
    if (edit->sealed)
        version_release(edit->sealed);
    memset(edit, 0, sizeof *edit);
}

/* Takes the extensions out of the spill, which edit_seal then makes anew if they need one. */
static int unspill(struct edit *edit)
{
    if (!edit->header.spill_bytes)
        return 0;
    TRY(fetch_missing(edit->view, &(struct want){.kind = WANT_EXTENSIONS}, 1));
    TRY(view_extensions(edit->view, &edit->meta.extensions));
    edit->header.spill_bytes = 0;
    memset(edit->header.spill_digest, 0, DIGEST_BYTES);
    return 0;
}

static int set_xattr(struct edit *edit, const struct store_xattr *xattr)
{
    AUTO(page_release) struct page *list = NULL;
    struct writer out;

    TRY(unspill(edit));
    list = page_new(
        MIN(edit->meta.extensions.size + xattr->value.size + 512, (size_t)EXTENSIONS_BYTES_MAX));
    if (!list)
        return -ENOMEM;
    out = writer_of(list->data, list->size);
    TRY(extensions_set_xattr(edit->meta.extensions, xattr, &out));
    set_extensions(edit, TAKE(list), out.size);
    return 0;
}

int edit_change(struct edit *edit, const struct store_change *change)
{
    struct store_change sizeless = *change;
    mode_t before = edit->meta.stat.st_mode;

    sizeless.fields &= ~STORE_SIZE;
    store_change_apply(&sizeless, &edit->meta.stat);
    edit->mode_changed |= ((before ^ edit->meta.stat.st_mode) & 01777) != 0;
    for (unsigned i = 0; i < change->xattr_count; i++)
        TRY(set_xattr(edit, &change->xattrs[i]));
    return 0;
}

int edit_add_piece(struct edit *edit, struct place place, struct span data, struct page *owner)
{
    struct piece *pieces = reallocarray(edit->pieces, edit->piece_count + 1, sizeof *pieces);

    if (!pieces) {
        if (owner)
            page_release(owner);
        return -ENOMEM;
    }
    edit->pieces = pieces;
    pieces[edit->piece_count++] = (struct piece){place, data, owner};
    return 0;
}

void edit_publish(struct edit *edit, const uint8_t entry[ENTRY_BYTES], struct page *page)
{
    memcpy(page->key.object_id, edit->header.object_id, OBJECT_ID_BYTES);
    memcpy(page->key.entry, entry, ENTRY_BYTES);
    cache_add(&edit->volume->cache, page);
    page_release(page);
}

static int spill(struct edit *edit)
{
    struct page *stored;
    struct page *padded;

    TRY(spill_seal(edit->volume->keyring, &edit->header, edit->meta.extensions, &stored, &padded));
    edit->meta.extensions = span_of(NULL, 0);
    edit_publish(edit, edit->header.spill_digest, padded);
    return edit_add_piece(edit, layout_end(edit->header.blocks),
                          span_of(stored->data, stored->size), stored);
}

static int compare_pieces(const void *left, const void *right)
{
    uint64_t a = ((const struct piece *)left)->place.at;
    uint64_t b = ((const struct piece *)right)->place.at;

    return (a > b) - (a < b);
}

int edit_seal(struct edit *edit)
{
    const struct keyring *keyring = edit->volume->keyring;
    int result;

    TRY(tree_seal(edit));
    if (edit->draft_count || edit->piece_count)
        drop_unused_keys(&edit->header);
    if (edit->view && edit->view->version->blocks != edit->header.blocks)
        TRY(unspill(edit)); /* the spill follows the last block */
    result = version_seal(keyring, &edit->header, &edit->meta, &edit->sealed);
    if (result == -EMSGSIZE) {
        TRY(spill(edit));
        result = version_seal(keyring, &edit->header, &edit->meta, &edit->sealed);
    }
    if (edit->piece_count)
        qsort(edit->pieces, edit->piece_count, sizeof *edit->pieces, compare_pieces);
    return result;
}

void edit_applied(struct edit *edit)
{
    for (size_t i = 0; i < edit->draft_count; i++) {
        if (!entry_is_hole(edit->drafts[i].replaces)) {
            struct page_key key = view_key(edit->view, edit->drafts[i].replaces);

            cache_drop(&edit->volume->cache, &key);
        }
    }
}

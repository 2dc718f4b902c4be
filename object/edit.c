#include "object/edit.h"

#include "common/files.h"
#include "common/text.h"
#include "keymgmt/record.h"
#include "object/compression.h"
#include "object/declaration.h"
#include "object/extensions.h"
#include "object/spill.h"

#include <assert.h>
#include <sys/param.h>

/* Half of GCM's bound for random nonces. The rest is for blocks that were sent but not counted. */
#define KEY_USES_MAX (UINT64_C(1) << 31)

/* With this many keys in use, a bound last one also serves the epochs that follow it, by steps. */
enum {
    KEYS_CROWDED = 6
};

static_assert(KEYS_CROWDED + RECORD_EPOCHS_MAX / (ENTRY_STEP_MAX + 1) < HEADER_KEYS_MAX,
              "rotations alone never fill a key table");

int block_run_seal(struct block_run *run, const struct keyring *keyring, const uint8_t *object_id,
                   const struct header_key *key, uint64_t first, size_t count, const uint8_t *plain,
                   bool compresses)
{
    AUTO(block_cipher_free) struct block_cipher *cipher = NULL;
    AUTO_FREE uint8_t *stored = NULL;
    const uint8_t step = MIN(keyring_facts(keyring).epoch - key->epoch, ENTRY_STEP_MAX);
    uint8_t(*entries)[ENTRY_BYTES];

    if (run->first == first && run->count == count && run->plain == plain && run->step == step &&
        run->may_be_compressed == compresses && header_same_key(&run->key, key))
        return 0;
    block_run_clear(run);
    if (count == 0)
        return 0;
    stored = malloc(count * (BLOCK_BYTES + ENTRY_BYTES));
    if (!stored)
        return -ENOMEM;
    entries = (void *)(stored + count * BLOCK_BYTES);
    TRY(data_key_cipher(keyring, object_id, key, step, &cipher));
    TRY((compresses ? compression_seal_blocks : block_seal)(cipher, first, count, plain, stored,
                                                            entries));
    *run = (struct block_run){first, count, plain, *key, step, TAKE(stored), entries, compresses};
    return 0;
}

void block_run_clear(struct block_run *run)
{
    free_public(run->stored);
    *run = (struct block_run){0};
}

const struct header_key *edit_key(const struct edit *edit)
{
    return &edit->header.keys[edit->header.key_count - 1];
}

static struct wrapping wrapping_of(const struct header *header)
{
    return (struct wrapping){header->epoch, header->object_id};
}

static int add_key(struct edit *edit)
{
    struct header *header = &edit->header;
    struct header_key key = {.is_bound = true, .epoch = header->epoch};

    if (header->key_count >= header_keys_max(header)) /* never in a new object */
        return view_refuse(edit->view, VERDICT_KEYS_SPENT, "list of keys");
    while (header_find_key(header, key.index))
        key.index++;
    TRY(keyring_new_key(edit->env->keyring, wrapping_of(header), key.wrapped));
    header->keys[header->key_count++] = key;
    edit->keys_changed = true;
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

void edit_open(struct edit *edit, struct view *view, struct author author)
{
    edit->is_barred = author.is_barred;
    edit->env = view->env;
    edit->view = view;
    edit->meta = view->version->meta;
    extensions_reservation(edit->meta.extensions, &edit->reservation);
    version_header(view->version, &edit->header);
    edit->header.epoch = MAX(edit->header.epoch, keyring_facts(edit->env->keyring).epoch);
    lineage_extend(&edit->header, author);
}

int edit_prepare_key(struct edit *edit)
{
    const struct header *header = &edit->header;
    const uint32_t age = header->epoch - edit_key(edit)->epoch;
    unsigned in_use = 0;

    for (unsigned i = 0; age && i < header->key_count; i++)
        in_use += header->keys[i].live != 0;
    if (edit_key(edit)->uses < KEY_USES_MAX &&
        (age == 0 || (in_use >= KEYS_CROWDED && edit_key(edit)->is_bound && age <= ENTRY_STEP_MAX)))
        return 0;
    return add_key(edit);
}

int edit_extensions(struct edit *edit, struct span *out)
{
    *out = edit->meta.extensions;
    if (!edit->header.spill_bytes)
        return 0;
    TRY(view_supply(edit->view, (struct want){.kind = WANT_EXTENSIONS}));
    return view_extensions(edit->view, out);
}

int edit_cipher(struct edit *edit, uint64_t block, struct block_choice *choice)
{
    struct span list = {0};
    int result;

    TRY(edit->view ? view_check_seals(edit->view) : 0);
    TRY(edit_prepare_key(edit));
    if (choice->named.index != edit_key(edit)->index)
        block_choice_clear(choice);
    if (edit->header.has_sealed_ranges)
        TRY(edit_extensions(edit, &list));
    result = header_cipher(edit->env->keyring, &edit->header, list, block, choice);
    return edit->view ? view_refuse(edit->view, result, "list of keys") : result;
}

/* edit_seal makes the spill anew, if the extensions need one. */
static void drop_spill(struct header *header)
{
    header->spill_bytes = 0;
    memset(header->spill_digest, 0, DIGEST_BYTES);
}

void edit_set_extensions(struct edit *edit, struct page *list, size_t size)
{
    drop_spill(&edit->header);
    if (edit->extensions)
        page_release(edit->extensions);
    edit->extensions = list;
    edit->meta.extensions = span_of(list->data, size);
}

int edit_set_seals(struct edit *edit, const char *principal, struct span list)
{
    AUTO(page_release) struct page *page = page_new(EXTENSIONS_BYTES_MAX);

    if (!page)
        return -ENOMEM;
    struct writer out = writer_of(page->data, page->size);

    TRY(edit->view ? view_check_seals(edit->view) : 0);
    TRY(declaration_renew(edit->env->keyring, &edit->header, principal, list, &out));
    edit_set_extensions(edit, TAKE(page), out.size);
    return 0;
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
    edit_set_extensions(edit, list, out.size);
    edit->meta.stat.st_size = (off_t)strlen(target);
    return 0;
}

int edit_create(struct edit *edit, const struct view_env *env, struct creation what)
{
    const struct volume_facts facts = keyring_facts(env->keyring);
    struct header *header = &edit->header;

    edit->env = env;
    header->suite = facts.suite;
    header->epoch = facts.epoch;
    memcpy(header->volume_id, facts.volume_id, VOLUME_ID_BYTES);
    if (what.id)
        memcpy(header->object_id, what.id, OBJECT_ID_BYTES);
    else
        TRY(random_fill(header->object_id, OBJECT_ID_BYTES));
    TRY(text_format(header->principal, sizeof header->principal, "%s", what.principal));
    edit->is_barred = what.author.is_barred;
    lineage_extend(header, what.author);
    TRY(add_key(edit));

    edit->meta.stat.st_mode = what.type;
    edit->meta.stat.st_nlink = S_ISDIR(what.type) ? 2 : 1;
    if (S_ISDIR(what.type))
        return keyring_new_key(env->keyring, wrapping_of(header), edit->meta.name_key);
    return S_ISLNK(what.type) ? set_target(edit, what.target) : 0;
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
    free(edit->vacancies);
    if (edit->extensions)
        page_release(edit->extensions);
    if (edit->sealed)
        version_release(edit->sealed);
    memset(edit, 0, sizeof *edit);
}

static int unspill(struct edit *edit)
{
    TRY(edit_extensions(edit, &edit->meta.extensions));
    drop_spill(&edit->header);
    return 0;
}

int edit_set_xattr(struct edit *edit, const struct xattr_change *xattr)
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
    edit_set_extensions(edit, TAKE(list), out.size);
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

void edit_publish(struct edit *edit, unsigned level, uint64_t index,
                  const uint8_t entry[ENTRY_BYTES], struct page *page)
{
    page->key = (struct page_key){.level = level, .index = index};
    if (level == 0 && edit->view && view_is_guarded(edit->view)) /* as in view_key */
        page->key.generation = edit->header.generation;
    memcpy(page->key.object_id, edit->header.object_id, OBJECT_ID_BYTES);
    memcpy(page->key.entry, entry, ENTRY_BYTES);
    if (edit->env->cache)
        cache_add(edit->env->cache, page);
    page_release(page);
}

static int spill(struct edit *edit)
{
    struct page *stored;
    struct page *padded;

    TRY(spill_seal(edit->env->keyring, &edit->header, edit->meta.extensions, &stored, &padded));
    edit->meta.extensions = span_of(NULL, 0);
    edit_publish(edit, SPILL_LEVEL, 0, edit->header.spill_digest, padded);
    return edit_add_piece(edit, layout_end(edit->header.blocks),
                          span_of(stored->data, stored->size), stored);
}

static int compare_pieces(const void *left, const void *right)
{
    uint64_t a = ((const struct piece *)left)->place.at;
    uint64_t b = ((const struct piece *)right)->place.at;

    return (a > b) - (a < b);
}

bool edit_writes_to(const struct edit *edit, struct place place)
{
    for (size_t i = 0; i < edit->piece_count; i++)
        if (place.at - edit->pieces[i].place.at < edit->pieces[i].data.size / BLOCK_BYTES)
            return true;
    return false;
}

/* A spill that a growing file leaves in the places of holes would outlast every change of keys. */
static int wipe_spill(struct edit *edit, const struct version *old)
{
    static const uint8_t zeros[BLOCK_BYTES];
    const uint64_t first = layout_end(old->blocks).at;
    const uint64_t end =
        MIN(first + layout_blocks_for(old->spill_bytes), layout_end(edit->header.blocks).at);

    for (uint64_t at = first; at < end; at++)
        if (!edit_writes_to(edit, (struct place){at}))
            TRY(edit_add_piece(edit, (struct place){at}, span_of(zeros, sizeof zeros), NULL));
    return 0;
}

/* Brings along what was sealed or wrapped for the version being edited. */
static int carry_over(struct edit *edit, const struct version *old)
{
    const struct header *header = &edit->header;

    /* The spill follows the last block, and needs no epoch that the header does not show. */
    if (old->blocks != header->blocks || old->oldest_epoch < header_oldest_epoch(header))
        TRY(unspill(edit));
    if (old->spill_bytes)
        TRY(wipe_spill(edit, old));
    if (!S_ISDIR(old->meta.stat.st_mode) || (old->epoch == header->epoch && old->has_lineage))
        return 0;
    return keyring_rewrap(edit->env->keyring, version_name_wrapping(old), old->meta.name_key,
                          wrapping_of(header), edit->meta.name_key);
}

static int store_reservation(struct edit *edit)
{
    const struct span old = edit->meta.extensions;
    struct page *list = page_new(old.size + RESERVATION_BYTES_MAX + 8);

    if (!list)
        return -ENOMEM;
    struct writer out = writer_of(list->data, list->size);

    extensions_set_reservation(old, &edit->reservation, &out);
    edit_set_extensions(edit, list, out.size);
    return 0;
}

int edit_seal(struct edit *edit)
{
    const struct keyring *keyring = edit->env->keyring;
    int result;

    if (edit->is_barred)
        return -EROFS;
    TRY(runs_seal(edit));
    TRY(tree_seal(edit));
    runs_join_vacancies(edit);
    if (edit->reservation_changed && !edit->view->version->spill_bytes)
        TRY(store_reservation(edit));
    if (edit->draft_count || edit->piece_count || edit->keys_changed)
        drop_unused_keys(&edit->header);
    if (edit->view)
        TRY(carry_over(edit, edit->view->version));
    result = version_seal(keyring, &edit->header, &edit->meta, &edit->sealed);
    if (result == -EMSGSIZE) {
        TRY(spill(edit));
        result = version_seal(keyring, &edit->header, &edit->meta, &edit->sealed);
    }
    if (result == 0)
        edit->sealed->seals_hold = !edit->view || edit->view->version->seals_hold;
    if (edit->piece_count)
        qsort(edit->pieces, edit->piece_count, sizeof *edit->pieces, compare_pieces);
    return result;
}

void edit_applied(struct edit *edit)
{
    for (size_t i = 0; edit->env->cache && i < edit->draft_count; i++) {
        const struct draft_page *draft = &edit->drafts[i];

        if (!entry_is_hole(draft->replaces)) {
            struct page_key key = view_key(edit->view, draft->level, draft->index, draft->replaces);

            cache_drop(edit->env->cache, &key);
        }
    }
}

#include "tools/mirror/check.h"

#include "common/text.h"

#include <string.h>
#include <sys/param.h>

struct pass {
    const struct check *check;
    struct body *body;
    struct view_env env;
    struct view view;
    struct name_hasher *hasher;
    uint64_t entries;
    uint8_t plain[BLOCK_BYTES];
};

static void pass_clear(struct pass *pass)
{
    name_hasher_free_scoped(&pass->hasher);
    view_close(&pass->view);
    explicit_bzero(pass->plain, sizeof pass->plain);
}

static int visit_bucket(struct pass *pass)
{
    struct bucket_reader bucket;
    struct dir_entry entry;
    int result;

    TRY(bucket_open(pass->plain, &bucket));
    for (; (result = bucket_next(&bucket, &entry)) > 0; pass->entries++) {
        uint8_t stored[NAME_HASH_BYTES];
        struct dir_name name;

        TRY(dir_name_hash(pass->hasher, entry.name, &name));
        TRY(text_unhex(name.stored, stored, sizeof stored));
        TRY(pass->check->visit(pass->check->argument, stored, &entry));
    }
    return result;
}

static int check_block(struct pass *pass, uint64_t index, const uint8_t *entry)
{
    const struct run run = run_of(index, entry);
    uint8_t stored[RUN_BLOCKS * BLOCK_BYTES];

    if (run_leaves_vacant(index, entry))
        return 0;
    for (size_t i = 0; i < run.places; i++) {
        TRY(body_read(pass->body, layout_place(0, run.first + i).at, 1, stored + i * BLOCK_BYTES));
        if (!pass->view.version && bytes_are_zero(stored + i * BLOCK_BYTES, BLOCK_BYTES))
            return VERDICT_DAMAGED;
    }
    if (!pass->view.version)
        return 0;
    const int result = view_decrypt(&pass->view, index, entry,
                                    span_of(stored, run_stored_bytes(run)), pass->plain);

    if (result < 0)
        return result == VERDICT_SEALED ? 0 : result;
    return pass->hasher ? visit_bucket(pass) : 0;
}

static int check_blocks(struct pass *pass, uint64_t first, uint64_t end)
{
    for (uint64_t index = first; index < end;) {
        unsigned level = layout_height(pass->body->header.blocks) + 1;
        const uint8_t *entry;

        do {
            level--;
            TRY(body_entry(pass->body, level, layout_index(level, index), &entry));
        } while (level && !entry_is_hole(entry));
        TRY(entry_is_hole(entry) ? 0 : check_block(pass, index, entry));
        index = (layout_index(level, index) + 1) << PAGE_ENTRY_BITS * level;
    }
    return 0;
}

static int check_spill(struct pass *pass)
{
    const struct header *header = &pass->body->header;
    const size_t count = layout_blocks_for(header->spill_bytes);
    AUTO_FREE uint8_t *bytes = malloc(count * BLOCK_BYTES);

    TRY(bytes ? body_read(pass->body, layout_end(header->blocks).at, count, bytes) : -ENOMEM);
    const struct span stored = span_of(bytes, header->spill_bytes);

    return pass->view.version ? view_accept_spill(&pass->view, stored)
                              : places_check(stored, header->spill_digest);
}

static int check_patches(struct pass *pass)
{
    const struct body *body = pass->body;

    for (const struct patch *patch = body->patches; patch < body->patches + body->patch_count;
         patch++)
        TRY(check_blocks(pass,
                         layout_blocks_before((struct place){patch->first}, body->header.blocks),
                         layout_blocks_before((struct place){patch->first + patch->count},
                                              body->header.blocks)));
    return 0;
}

int check_body(const struct check *check, struct body *body)
{
    SCOPED(pass_clear) struct pass pass = {check, body, .env.keyring = check->keyring};
    const struct expected expected = {.stored_as = check->is_directory ? STORED_AS_DIRECTORY
                                                                       : STORED_AS_FILE};

    pass.view.env = &pass.env;
    if (check->keyring)
        TRY(version_accept(check->keyring, span_of(body->stored, body->stored_size), expected,
                           &pass.view.version));
    TRY(body->header.spill_bytes ? check_spill(&pass) : 0);
    TRY(check->keyring && check->is_directory ? directory_hasher(&pass.view, &pass.hasher) : 0);
    TRY(check->only_patches && !pass.hasher ? check_patches(&pass)
                                            : check_blocks(&pass, 0, body->header.blocks));
    if (!pass.view.version)
        return 0;
    const struct stat *status = &pass.view.version->meta.stat;

    return pass.hasher && pass.entries != (uint64_t)status->st_size
               ? VERDICT_DAMAGED
               : (int)(status->st_mode & S_IFMT);
}

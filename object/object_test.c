/* The core with no server: edits go to a body in memory, and views read them back from there. */
#include "keymgmt/testing.h"
#include "object/directory.h"
#include "object/freshness.h"

#include <stdio.h>

enum {
    MODEL_BLOCKS = 2200, /* enough for two levels of pages */
    PLACES = MODEL_BLOCKS + 100,
};

static struct new_volume made;
static struct view_env env;
static uint8_t body[PLACES][BLOCK_BYTES];
static struct version *latest;

static struct span stored_at(struct place place)
{
    return span_of(body[place.at], (PLACES - place.at) * BLOCK_BYTES);
}

static int supply_block(struct view *view, enum want_kind kind, uint64_t block)
{
    for (unsigned level = layout_height(view->version->blocks) + 1; level-- > 0;) {
        const uint64_t index = layout_index(level, block);
        const struct span stored = stored_at(layout_place(level, index));
        const uint8_t *entry;

        TRY(view_entry(view, level, index, &entry));
        if (entry_is_hole(entry) || (level == 0 && kind != WANT_BLOCKS))
            break;
        TRY(level ? view_accept_page(view, level, index, stored)
                  : view_accept_block(view, index, entry, stored));
    }
    return 0;
}

static int supply(struct view *view, const struct want *want, size_t count)
{
    assert_int_equal(count, 1);
    if (want->kind == WANT_EXTENSIONS)
        return view_accept_spill(view, stored_at(layout_end(view->version->blocks)));
    for (uint64_t i = 0; i < want->count; i++)
        TRY(supply_block(view, want->kind, want->first + i));
    return 0;
}

static int make_volume(void **state)
{
    AUTO_CREDENTIAL struct credential identity = {.kind = CREDENTIAL_IDENTITIES};
    struct fault fault;

    TRY(start_secrets(state));
    identity.keys = secret_random(PUBLIC_KEY_BYTES);
    TRY(keyring_create(SUITE_AES256, 0, "alice@EXAMPLE", &identity, &made, &fault));
    env = (struct view_env){made.keyring, .supply = supply};
    return 0;
}

static int free_volume(void **state)
{
    (void)state;
    version_release(latest);
    new_volume_clear(&made);
    return 0;
}

/* As a server would, and then as the next client would read the header. */
static void store(struct edit *edit)
{
    assert_ok(edit_seal(edit));
    for (size_t i = 0; i < edit->piece_count; i++)
        memcpy(body[edit->pieces[i].place.at], edit->pieces[i].data.data,
               edit->pieces[i].data.size);
    if (latest)
        version_release(latest);
    assert_ok(version_accept(env.keyring, edit->sealed->stored, (struct expected){0}, &latest));
}

static void create(mode_t type)
{
    SCOPED(edit_close) struct edit edit = {0};

    assert_ok(edit_create(
        &edit, &env,
        (struct creation){
            NULL, "alice@EXAMPLE", {.writer_id = WRITER_WITH_LEDGER_MIN + 1}, .type = type}));
    store(&edit);
}

static struct view new_view(void)
{
    return (struct view){&env, .version = version_hold(latest)};
}

/* Sets the length in blocks, and then fills one block with a byte, or makes it a hole for zero. */
static void write_as(uint64_t writer, uint64_t blocks, uint64_t index, uint8_t byte)
{
    SCOPED(view_close) struct view view = new_view();
    SCOPED(edit_close) struct edit edit = {0};
    uint8_t *block;

    edit_open(&edit, &view, (struct author){.writer_id = WRITER_WITH_LEDGER_MIN + writer});
    edit.meta.stat.st_size = (off_t)(blocks * BLOCK_BYTES);
    assert_ok(edit_resize(&edit, blocks));
    assert_ok(byte ? edit_block(&edit, index, &block) : edit_punch(&edit, index, 1));
    if (byte)
        memset(block, byte, BLOCK_BYTES);
    store(&edit);
}

/* Returns the block's last byte. */
static int read_back(uint64_t index)
{
    SCOPED(view_close) struct view view = new_view();
    const uint8_t *block;

    TRY(supply_block(&view, WANT_BLOCKS, index));
    TRY(view_block(&view, index, &block));
    return block ? block[BLOCK_BYTES - 1] : 0;
}

static void random_edits_read_back(void **state)
{
    static const uint64_t lengths[] = {1, 16, 17, 129, 2048, 2049, MODEL_BLOCKS};
    uint8_t model[MODEL_BLOCKS] = {0};
    unsigned seed = 1;

    (void)state;
    create(S_IFREG);
    for (int round = 0; round < 30; round++) {
        const uint64_t blocks = lengths[rand_r(&seed) % COUNT_OF(lengths)];

        memset(model + blocks, 0, MODEL_BLOCKS - blocks);
        for (int i = 0; i < 8; i++) {
            const uint64_t index = i ? rand_r(&seed) % blocks : blocks - 1;

            model[index] = rand_r(&seed) % 4;
            write_as(1, blocks, index, model[index]);
        }
        for (uint64_t index = 0; index < blocks; index += 1 + (!model[index] && round % 8))
            assert_int_equal(read_back(index), model[index]);
    }
}

static void any_change_on_the_way_to_a_block_is_damage(void **state)
{
    (void)state;
    create(S_IFREG);
    write_as(1, MODEL_BLOCKS, 300, 7);
    write_as(1, MODEL_BLOCKS, 301, 7);
    for (unsigned level = 0; level <= 2; level++) {
        uint8_t *byte = &body[layout_place(level, layout_index(level, 300)).at][BLOCK_BYTES - 1];

        *byte ^= 1;
        assert_int_equal(read_back(300), VERDICT_DAMAGED);
        *byte ^= 1;
        assert_int_equal(read_back(300), 7);
    }
    memcpy(body[layout_place(0, 300).at], body[layout_place(0, 301).at], BLOCK_BYTES);
    assert_int_equal(read_back(300), VERDICT_DAMAGED);

    SCOPED(view_close) struct view view = new_view();
    const uint8_t *block;

    assert_int_equal(view_block(&view, 301, &block), VERDICT_NOT_AT_HAND);
    assert_int_equal(view_accept_page(&view, 2, 0, span_of(NULL, 0)), VERDICT_DAMAGED);
}

static int verdict_on(struct span stored, struct expected expected)
{
    AUTO(version_release) struct version *version = NULL;

    return version_accept(env.keyring, stored, expected, &version);
}

static void a_header_is_accepted_only_whole_and_in_its_place(void **state)
{
    static const uint8_t other_id[OBJECT_ID_BYTES];
    uint8_t bytes[HEADER_BYTES_MAX];
    unsigned later_epochs = 0;

    (void)state;
    create(S_IFREG);
    const struct span stored = latest->stored;

    assert_ok(verdict_on(stored, (struct expected){latest->object_id, S_IFREG, STORED_AS_FILE}));
    assert_int_equal(verdict_on(stored, (struct expected){.id = other_id}), VERDICT_MISPLACED);
    assert_int_equal(verdict_on(stored, (struct expected){.type = S_IFLNK}), VERDICT_MISPLACED);
    assert_int_equal(verdict_on(stored, (struct expected){.stored_as = STORED_AS_DIRECTORY}),
                     VERDICT_MISPLACED);
    for (size_t at = 0; at < stored.size; at++) {
        memcpy(bytes, stored.data, stored.size);
        bytes[at] ^= 2;
        const int verdict = verdict_on(span_of(bytes, stored.size), (struct expected){0});

        assert_true(verdict_is_refusal(verdict) || verdict == VERDICT_NEWER_FORMAT);
        later_epochs += verdict == VERDICT_LATER_EPOCH;
    }
    assert_true(later_epochs > 0);
}

static void freshness_tells_a_rollback_from_a_fork(void **state)
{
    (void)state;
    create(S_IFREG);
    struct version *first = version_hold(latest);
    const struct ledger_entry early = freshness_entry(first);

    write_as(2, 1, 0, 1);
    const struct ledger_entry held = freshness_entry(latest);

    version_release(latest);
    latest = first;
    write_as(3, 1, 0, 1);
    write_as(3, 1, 0, 2);
    const struct ledger_entry other = freshness_entry(latest);

    assert_int_equal(freshness_judge(&early, &held), VERDICT_SOUND);
    assert_int_equal(freshness_judge(&held, &held), VERDICT_SOUND);
    assert_int_equal(freshness_judge(&held, &early), VERDICT_ROLLBACK);
    assert_int_equal(freshness_judge(&held, &other), VERDICT_FORK);
    assert_int_equal(freshness_judge_reply(latest, 3, 4, held.digest), VERDICT_SOUND);
    assert_int_equal(freshness_judge_reply(latest, 4, 4, held.digest), VERDICT_ROLLBACK);
    assert_int_equal(freshness_judge_reply(latest, 3, 3, held.digest), VERDICT_FORK);
}

static void a_spill_follows_the_end_and_is_checked(void **state)
{
    static const uint8_t value[10000] = {1};
    struct span list;
    struct span found;

    (void)state;
    create(S_IFREG);
    {
        SCOPED(view_close) struct view view = new_view();
        SCOPED(edit_close) struct edit edit = {0};

        edit_open(&edit, &view, (struct author){0});
        assert_ok(edit_set_xattr(
            &edit, &(struct xattr_change){"user.long", .value = span_of(value, sizeof value)}));
        store(&edit);
    }
    write_as(1, 200, 199, 1);
    SCOPED(view_close) struct view view = new_view();
    const struct span stored = stored_at(layout_end(200));

    assert_int_equal(view_extensions(&view, &list), VERDICT_NOT_AT_HAND);
    assert_int_equal(view_accept_spill(&view, span_of(stored.data, 9000)), VERDICT_DAMAGED);
    assert_ok(view_accept_spill(&view, stored));
    assert_ok(view_extensions(&view, &list));
    assert_ok(extensions_xattr(list, "user.long", &found));
    assert_true(span_equal(found, span_of(value, sizeof value)));
}

static struct view directory_view(int number, char text[256], struct dir_name *name)
{
    struct view view = new_view();

    snprintf(text, 256, "%0200d", number);
    assert_ok(dir_name_make(&view, text, name));
    assert_ok(supply(&view, &(struct want){WANT_BLOCKS, 0, latest->blocks}, 1));
    return view;
}

static void a_directory_splits_and_each_bucket_has_its_place(void **state)
{
    struct dir_name name;
    struct dir_entry entry;
    char text[256];

    (void)state;
    create(S_IFDIR);
    for (int i = 0; i < 100; i++) {
        SCOPED(view_close) struct view view = directory_view(i, text, &name);
        SCOPED(edit_close) struct edit edit = {0};

        assert_int_equal(directory_find(&view, name.position, text, &entry), -ENOENT);
        edit_open(&edit, &view, (struct author){0});
        assert_ok(directory_add(&edit, &name, (uint8_t[OBJECT_ID_BYTES]){i}, S_IFREG));
        store(&edit);
    }
    for (int i = 0; i < 100; i++) {
        SCOPED(view_close) struct view view = directory_view(i, text, &name);

        assert_ok(directory_find(&view, name.position, text, &entry));
        assert_int_equal(entry.id[0], i);
    }

    /* A key holder files one bucket's entries under another's index. */
    SCOPED(view_close) struct view view = directory_view(0, text, &name);
    SCOPED(edit_close) struct edit edit = {0};
    const uint8_t *first;
    uint8_t *second;

    edit_open(&edit, &view, (struct author){0});
    assert_ok(view_block(&view, 0, &first));
    assert_ok(edit_block(&edit, 1, &second));
    memcpy(second, first, BLOCK_BYTES);
    store(&edit);
    assert_true(read_back(0) >= 0);
    assert_int_equal(read_back(1), VERDICT_DAMAGED);
}

static void the_longest_header_fits_with_any_number_of_marks(void **state)
{
    struct header header = {.has_lineage = true,
                            .epoch = 1,
                            .blocks = TOP_ENTRIES,
                            .spill_bytes = BLOCK_BYTES,
                            .writer_count = HEADER_WRITERS_MAX};

    (void)state;
    memset(header.principal, 'a', sizeof header.principal - 1);
    for (; header.seals.count <= SEAL_MARKS_MAX; header.seals.count++) {
        AUTO(version_release) struct version *version = NULL;
        const struct meta meta = {.stat = {.st_mode = header.seals.count ? S_IFREG : S_IFDIR,
                                           .st_size = (off_t)TOP_ENTRIES * BLOCK_BYTES}};

        header.key_count = header_keys_max(&header);
        assert_ok(version_seal(made.keyring, &header, &meta, &version));
        assert_in_range(HEADER_BYTES_MAX - version->stored.size, 0, 60); /* under one key's row */
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_edits_read_back),
        cmocka_unit_test(any_change_on_the_way_to_a_block_is_damage),
        cmocka_unit_test(a_header_is_accepted_only_whole_and_in_its_place),
        cmocka_unit_test(the_longest_header_fits_with_any_number_of_marks),
        cmocka_unit_test(freshness_tells_a_rollback_from_a_fork),
        cmocka_unit_test(a_spill_follows_the_end_and_is_checked),
        cmocka_unit_test(a_directory_splits_and_each_bucket_has_its_place),
    };

    return cmocka_run_group_tests(tests, make_volume, free_volume);
}

/* Scans of a body in memory, which has bad sectors or has been cut short. */
#include "client-module/source/scan.h"
#include "keymgmt/testing.h"
#include "object/edit.h"

#include <sys/param.h>

enum {
    BLOCKS = 200,
    PLACES = BLOCKS + 8,
    HOLE = 5,
    UNSEEN = 1, /* beside zero for a block that was taken, and the reason for one that was not */
};

static struct new_volume made;
static struct view_env env;
static struct version *version;
static uint8_t body[PLACES][BLOCK_BYTES];
static size_t body_bytes;
static uint64_t bad_place;
static int outcomes[BLOCKS];

static int fake_read(struct source *source, struct span *header, struct source_range *range,
                     unsigned count)
{
    const size_t start = range->first.at * BLOCK_BYTES;
    size_t end = MIN(start + range->count * BLOCK_BYTES, MAX(start, body_bytes));

    (void)source, (void)header;
    assert_int_equal(count, 1);
    if (bad_place >= range->first.at && bad_place < PLACES)
        end = MIN(end, bad_place * BLOCK_BYTES);
    range->data = span_of(body[range->first.at], end - start);
    return 0;
}

static int fake_confirm_end(struct source *source, uint64_t offset)
{
    (void)source;
    return offset >= body_bytes ? 0 : -EIO;
}

static int take(struct scan_sink *sink, uint64_t first, struct span plain)
{
    (void)sink;
    for (size_t i = 0; i < plain.size / BLOCK_BYTES; i++) {
        assert_int_equal(plain.data[i * BLOCK_BYTES], first + i);
        assert_int_equal(outcomes[first + i], UNSEEN);
        outcomes[first + i] = 0;
    }
    return 0;
}

static int miss(struct scan_sink *sink, unsigned level, uint64_t first, uint64_t end, int why)
{
    (void)sink, (void)level;
    for (; first < end; first++)
        outcomes[first] = why;
    return 0;
}

/* Requires this outcome from `first` up to `end`, and all other blocks to be taken. */
static void scan_finds(uint64_t first, uint64_t end, int outcome)
{
    static const struct source_ops ops = {.read = fake_read, .confirm_end = fake_confirm_end};
    SCOPED(view_close) struct view view = {&env, .version = version_hold(version)};

    for (size_t i = 0; i < BLOCKS; i++)
        outcomes[i] = UNSEEN;
    assert_ok(scan_blocks(&(struct source){.ops = &ops}, &view, &(struct scan_sink){take, miss}));
    for (size_t i = 0; i < BLOCKS; i++)
        assert_int_equal(outcomes[i], first <= i && i < end ? outcome : i == HOLE ? UNSEEN : 0);
}

static int make_file(void **state)
{
    AUTO_CREDENTIAL struct credential identity = {.kind = CREDENTIAL_IDENTITIES};
    SCOPED(edit_close) struct edit edit = {0};
    struct fault fault;
    uint8_t *block;

    TRY(start_secrets(state));
    identity.keys = secret_random(PUBLIC_KEY_BYTES);
    TRY(keyring_create(SUITE_AES256, 0, "alice@EXAMPLE", &identity, &made, &fault));
    env.keyring = made.keyring;
    TRY(edit_create(&edit, &env, (struct creation){NULL, "alice@EXAMPLE", .type = S_IFREG}));
    edit.meta.stat.st_size = (off_t)BLOCKS * BLOCK_BYTES;
    TRY(edit_resize(&edit, BLOCKS));
    for (uint64_t i = 0; i < BLOCKS; i += 1 + (i + 1 == HOLE)) {
        TRY(edit_block(&edit, i, &block));
        *block = i;
    }
    TRY(edit_seal(&edit));
    for (size_t i = 0; i < edit.piece_count; i++)
        memcpy(body[edit.pieces[i].place.at], edit.pieces[i].data.data, edit.pieces[i].data.size);
    version = version_hold(edit.sealed);
    return 0;
}

static int free_file(void **state)
{
    (void)state;
    version_release(version);
    new_volume_clear(&made);
    return 0;
}

static int mend_body(void **state)
{
    (void)state;
    body_bytes = layout_end(BLOCKS).at * BLOCK_BYTES;
    bad_place = PLACES;
    return 0;
}

static void a_bad_sector_costs_only_what_lies_on_it(void **state)
{
    (void)state;
    scan_finds(0, 0, 0);
    bad_place = layout_place(0, 40).at;
    scan_finds(40, 41, -EIO);
    bad_place = layout_place(0, HOLE).at;
    scan_finds(0, 0, 0);
    bad_place = layout_place(1, 1).at;
    scan_finds(PAGE_ENTRIES, BLOCKS, -EIO);
}

static void changed_or_absent_bytes_are_damage(void **state)
{
    (void)state;
    body[layout_place(0, 130).at][7] ^= 1;
    scan_finds(130, 131, VERDICT_DAMAGED);
    body[layout_place(0, 130).at][7] ^= 1;
    body_bytes = layout_place(0, 150).at * BLOCK_BYTES + 1;
    scan_finds(150, BLOCKS, VERDICT_DAMAGED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_bad_sector_costs_only_what_lies_on_it, mend_body),
        cmocka_unit_test_setup(changed_or_absent_bytes_are_damage, mend_body),
    };

    return cmocka_run_group_tests(tests, make_file, free_file);
}

#include "client-module/nfs/ranges.h"
#include "client-module/nfs/state.h"
#include "common/testing.h"

#include <fcntl.h>

enum {
    BYTES = 12
};

static struct nfs_open opens[2];

static void set(struct lock_ranges *ranges, struct lock_range range)
{
    assert_ok(lock_ranges_reserve(ranges, range.type));
    lock_ranges_set(ranges, range);
}

/* The ranges must be the model's longest runs of bytes that are locked alike. */
static void compare(const struct lock_ranges *ranges, const struct lock_range model[BYTES])
{
    size_t count = 0;

    for (uint64_t first = 0, last = 0; first < BYTES; first = ++last) {
        while (last + 1 < BYTES && model[last + 1].type == model[first].type &&
               model[last + 1].through == model[first].through)
            last++;
        if (model[first].type == F_UNLCK)
            continue;
        assert_true(count < ranges->count);
        assert_int_equal(ranges->items[count].first, first);
        assert_int_equal(ranges->items[count].last, last);
        assert_int_equal(ranges->items[count].type, model[first].type);
        assert_ptr_equal(ranges->items[count++].through, model[first].through);
    }
    assert_int_equal(ranges->count, count);
}

static void ranges_agree_with_a_model_of_single_bytes(void **state)
{
    static const int types[] = {F_RDLCK, F_WRLCK, F_UNLCK};
    unsigned short seed[3] = {1, 2, 3};
    struct lock_range model[BYTES];
    struct lock_ranges ranges = {0};

    (void)state;
    for (size_t i = 0; i < BYTES; i++)
        model[i] = (struct lock_range){.type = F_UNLCK};
    for (int step = 0; step < 50000; step++) {
        struct lock_range range = {.first = nrand48(seed) % BYTES};
        bool is_within;

        range.last = range.first + nrand48(seed) % (BYTES - range.first);
        range.type = types[nrand48(seed) % COUNT_OF(types)];
        range.through = &opens[nrand48(seed) % COUNT_OF(opens)];
        is_within = lock_ranges_within(&ranges, range.first, range.last);
        set(&ranges, range);
        for (uint64_t i = range.first; i <= range.last; i++)
            model[i] = range;
        compare(&ranges, model);
        if (range.type == F_UNLCK)
            assert_int_equal(is_within, ranges.count == 0);
    }
    free(ranges.items);
}

static void a_lock_on_the_whole_file_splits(void **state)
{
    struct lock_ranges ranges = {0};

    (void)state;
    set(&ranges, (struct lock_range){0, INT64_MAX - 1, F_WRLCK, opens});
    set(&ranges, (struct lock_range){1, INT64_MAX - 2, F_UNLCK, opens});
    assert_int_equal(ranges.count, 2);
    assert_int_equal(ranges.items[0].last, 0);
    assert_int_equal(ranges.items[1].first, INT64_MAX - 1);
    free(ranges.items);
}

static void the_limit_stops_locking_but_not_unlocking(void **state)
{
    struct lock_ranges ranges = {.count = LOCK_RANGES_MAX - 1};

    (void)state;
    assert_int_equal(lock_ranges_reserve(&ranges, F_RDLCK), -ENOLCK);
    assert_ok(lock_ranges_reserve(&ranges, F_UNLCK));
    free(ranges.items);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_agree_with_a_model_of_single_bytes),
        cmocka_unit_test(a_lock_on_the_whole_file_splits),
        cmocka_unit_test(the_limit_stops_locking_but_not_unlocking),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

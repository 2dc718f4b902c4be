/*
 * For bench/acl.py: prints how long the guard takes to decide on a random block, and
 * the share of the decisions that allowed it.
 *
 * Usage: decision_bench FOLDER VOLUME OBJECT CREATOR PRINCIPAL BLOCKS
 */
#include "common/clock.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"
#include "policy/protocol.h"
#include "policy/rights_cache.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
    DECISIONS = 100000
};

static int decide(struct rights_cache *cache, const struct file_identity *file,
                  const char *principal, uint64_t block)
{
    AUTO(rights_release) struct rights *rights = NULL;

    TRY(rights_cache_get(cache, file, principal, &rights));
    return !rights || rights_reach(rights, 0, RIGHT_READ, block, block + 1) > block;
}

static int run(char **arguments)
{
    static uint64_t random[DECISIONS];
    AUTO(rights_cache_free) struct rights_cache *cache = NULL;
    struct file_identity file;
    uint64_t blocks;
    int allowed = 0;

    TRY(text_unhex(arguments[1], file.volume_id, VOLUME_ID_BYTES));
    TRY(text_unhex(arguments[2], file.object_id, OBJECT_ID_BYTES));
    TRY(text_format(file.principal, sizeof file.principal, "%s", arguments[3]));
    TRY(text_number(arguments[5], 1, BLOCKS_MAX, &blocks));
    TRY(random_fill(random, sizeof random));
    TRY(rights_cache_new(arguments[0], &cache));

    const int64_t cold_ns = clock_now_ns();
    TRY(decide(cache, &file, arguments[4], 0));
    const int64_t warm_ns = clock_now_ns();
    const clock_t warm = clock(); /* a cached decision never waits, so its CPU time is its cost */
    for (size_t i = 0; i < DECISIONS; i++) {
        int result = decide(cache, &file, arguments[4], random[i] % blocks);

        TRY(result);
        allowed += result;
    }
    printf("{\"first_ns\": %lld, \"each_ns\": %.1f, \"allowed\": %.3f}\n",
           (long long)(warm_ns - cold_ns),
           (double)(clock() - warm) * NS_PER_S / CLOCKS_PER_SEC / DECISIONS,
           (double)allowed / DECISIONS);
    return 0;
}

int main(int argc, char **argv)
{
    int result = argc == 7 ? run(argv + 1) : -EINVAL;

    if (result < 0)
        log_error("%s; see the top of decision_bench.c for its arguments", strerror(-result));
    return result < 0;
}

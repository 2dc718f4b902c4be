#include "fuzz/sweep.h"

#include "fuzz/fuzz.h"

#include <string.h>

enum {
    SEEDS_MAX = 64,
    VARIANTS = 6,
    STRIDE = 1000003, /* a prime, so that a sweep cut short is spread over all the seeds */
};

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned chance);

static struct span seeds[SEEDS_MAX];
static size_t seed_count;
static uint64_t step_count;
static uint64_t steps_taken;

void sweep_add(struct span seed)
{
    uint8_t *copy = malloc(seed.size);

    REQUIRE(copy && seed_count < SEEDS_MAX);
    seeds[seed_count++] = span_of(memcpy(copy, seed.data, seed.size), seed.size);
    step_count += VARIANTS * seed.size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned chance)
{
    if (chance % 2 || steps_taken == step_count)
        return LLVMFuzzerMutate(data, size, capacity);

    const uint64_t step = steps_taken++ * STRIDE % step_count;
    const struct span *seed = seeds;
    size_t at = step / VARIANTS;

    for (; at >= seed->size; seed++)
        at -= seed->size;
    if (seed->size > capacity)
        return LLVMFuzzerMutate(data, size, capacity);

    const uint8_t old = seed->data[at];
    const uint8_t variants[VARIANTS] = {old + 1, old - 1, old ^ 0x80, 0, ' ', 0xff};

    memcpy(data, seed->data, seed->size);
    data[at] = variants[step % VARIANTS];
    return seed->size;
}

/* What every fuzz target is made of (docs/reference/fuzzing.md). One thread. */
#pragma once

#include "common/buffer.h"
#include "common/fault.h"

/* Each target defines these two. */

/* Runs once: sets up, and gives each seed to `seed`. */
void fuzz_prepare(void);
/* Returns zero if the product accepted all of the input, and a negative errno if not. */
MUST_CHECK int fuzz_one(struct span input);

/* Stops the program unless fuzz_one accepts the input, so that seeds keep up with the formats. */
void seed(const struct writer *input);
/* The same for an input that is one byte and then these. */
void seed_kind(uint8_t kind, struct span bytes);

/* A property that no input may break. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);
/* Passes the result on. A failure must come with words for a person. */
MUST_CHECK int explained(int result, const struct fault *fault);
/* Reads every byte, for AddressSanitizer to check. */
void touch(struct span bytes);

/* Begins a function that stands in for another. Name it in the target's list in meson.build. */
#define SUBSTITUTE(type, function, ...)                                                            \
    __typeof__(function) __wrap_##function, __real_##function;                                     \
    type __wrap_##function(__VA_ARGS__)
#define REAL(function) __real_##function

/* Has random_fill repeat what it gives at the start of each input. */
void fuzz_restart_chance(void);

/* Zeroed memory of exactly that size, which lasts until the input, or the preparation, ends. */
void *scratch(size_t size);
struct span scratch_copy(struct span bytes);
struct writer scratch_writer(size_t capacity);

/* Taking from an input never fails: what is missing is zero, or empty. */
uint8_t take_u8(struct reader *in);
uint16_t take_u16(struct reader *in);
uint64_t take_u64(struct reader *in);
/*
 * A scratch copy of the bytes up to the next mark. Parts have marks and not lengths, so that a
 * mutation can lengthen one and leave the others whole.
 */
struct span take_part(struct reader *in);
void end_part(struct writer *out);

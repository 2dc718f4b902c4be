/*
 * What a header's clear part says of a file's seals: one mark for each person who has ever sealed a
 * range of it. A mark names that person's latest declaration (object/declaration.h).
 */
#pragma once

#include "common/buffer.h"

enum {
    SEAL_MARKS_MAX = 32,
    SEAL_DIGEST_BYTES = 16,
    SEAL_MARK_BYTES = 8 + 4 + SEAL_DIGEST_BYTES,
};

struct seal_mark {
    uint64_t owner;  /* from seal_owner_of */
    uint32_t serial; /* rises with each of their declarations */
    uint8_t digest[SEAL_DIGEST_BYTES];
};

struct seal_marks {
    uint8_t count;
    struct seal_mark all[SEAL_MARKS_MAX];
};

MUST_CHECK int seal_owner_of(const char *principal, uint64_t *out);

void seal_marks_encode(struct writer *out, const struct seal_marks *marks);
/* -EBADMSG unless there is one at least, and no owner has two. */
MUST_CHECK int seal_marks_decode(struct reader *in, struct seal_marks *out);

/* NULL if there is none. */
const struct seal_mark *seal_marks_find(const struct seal_marks *marks, uint64_t owner);
bool seal_marks_have(const struct seal_marks *marks, const struct seal_mark *mark);
bool seal_marks_equal(const struct seal_marks *a, const struct seal_marks *b);
/* Whether each old mark is there still, or one of its owner's with a higher serial. */
bool seal_marks_follow(const struct seal_marks *marks, const struct seal_marks *old);
/* Adds it, or replaces its owner's. -E2BIG if there is no room. */
MUST_CHECK int seal_marks_put(struct seal_marks *marks, const struct seal_mark *mark);

#include "format/seal_marks.h"

#include "format/digest.h"

#include <string.h>

int seal_owner_of(const char *principal, uint64_t *out)
{
    uint8_t digest[DIGEST_BYTES] = {0};
    struct reader in = reader_of(span_of(digest, sizeof digest));

    TRY(digest_of(span_of_text(principal), digest));
    return reader_u64(&in, out);
}

void seal_marks_encode(struct writer *out, const struct seal_marks *marks)
{
    writer_u8(out, marks->count);
    for (const struct seal_mark *mark = marks->all; mark < marks->all + marks->count; mark++) {
        writer_u64(out, mark->owner);
        writer_u32(out, mark->serial);
        writer_copy(out, mark->digest, sizeof mark->digest);
    }
}

int seal_marks_decode(struct reader *in, struct seal_marks *out)
{
    TRY(reader_u8(in, &out->count));
    if (out->count < 1 || out->count > SEAL_MARKS_MAX)
        return -EBADMSG;
    for (struct seal_mark *mark = out->all; mark < out->all + out->count; mark++) {
        TRY(reader_u64(in, &mark->owner));
        TRY(reader_u32(in, &mark->serial));
        TRY(reader_copy(in, mark->digest, sizeof mark->digest));
        if (seal_marks_find(out, mark->owner) != mark)
            return -EBADMSG;
    }
    return 0;
}

const struct seal_mark *seal_marks_find(const struct seal_marks *marks, uint64_t owner)
{
    for (unsigned i = 0; i < marks->count; i++)
        if (marks->all[i].owner == owner)
            return &marks->all[i];
    return NULL;
}

bool seal_marks_have(const struct seal_marks *marks, const struct seal_mark *mark)
{
    const struct seal_mark *found = seal_marks_find(marks, mark->owner);

    return found && found->serial == mark->serial &&
           memcmp(found->digest, mark->digest, SEAL_DIGEST_BYTES) == 0;
}

bool seal_marks_equal(const struct seal_marks *a, const struct seal_marks *b)
{
    for (unsigned i = 0; i < a->count; i++)
        if (!seal_marks_have(b, &a->all[i]))
            return false;
    return a->count == b->count;
}

bool seal_marks_follow(const struct seal_marks *marks, const struct seal_marks *old)
{
    for (const struct seal_mark *mark = old->all; mark < old->all + old->count; mark++) {
        const struct seal_mark *found = seal_marks_find(marks, mark->owner);

        if (!found || (found->serial <= mark->serial && !seal_marks_have(marks, mark)))
            return false;
    }
    return true;
}

int seal_marks_put(struct seal_marks *marks, const struct seal_mark *mark)
{
    const struct seal_mark *found = seal_marks_find(marks, mark->owner);

    if (!found && marks->count == SEAL_MARKS_MAX)
        return -E2BIG;
    marks->all[found ? found - marks->all : marks->count++] = *mark;
    return 0;
}

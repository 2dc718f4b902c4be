#include "client-module/published/head.h"

#include "common/text.h"
#include "format/digest.h"

#include <ctype.h>
#include <string.h>

#define PREFIX "head-"
#define BLANKS " \t\r\n"

enum {
    BODY_BYTES = 22,
    CHECK_BYTES = 4,
};

struct volume_head head_of(const uint8_t volume_id[VOLUME_ID_BYTES], struct ledger_head head)
{
    struct volume_head out = {.head = head};

    memcpy(out.volume, volume_id, sizeof out.volume);
    return out;
}

int head_format(const struct volume_head *head, char out[HEAD_TEXT_BYTES])
{
    uint8_t bytes[BODY_BYTES + DIGEST_BYTES];
    struct writer body = writer_of(bytes, BODY_BYTES);

    writer_copy(&body, head->volume, sizeof head->volume);
    ledger_head_encode(&body, head->head);
    TRY(digest_of(writer_span(&body), bytes + BODY_BYTES));
    text_hex(bytes, BODY_BYTES + CHECK_BYTES, stpcpy(out, PREFIX));
    return 0;
}

static int decode(const char *text, struct volume_head *out)
{
    const char *start = (const char *)text_without_bom(span_of_text(text)).data;
    char given[HEAD_TEXT_BYTES] = "";
    char again[HEAD_TEXT_BYTES];
    uint8_t bytes[BODY_BYTES + CHECK_BYTES];
    struct reader in = reader_of(span_of(bytes, sizeof bytes));

    start += strspn(start, BLANKS);
    const size_t length = strcspn(start, BLANKS);

    if (length != sizeof given - 1 || start[length + strspn(start + length, BLANKS)])
        return -EINVAL;
    for (size_t i = 0; i < length; i++)
        given[i] = (char)tolower((unsigned char)start[i]);
    TRY(text_unhex(given + strlen(PREFIX), bytes, sizeof bytes));
    TRY(reader_copy(&in, out->volume, sizeof out->volume));
    TRY(ledger_head_decode(&in, &out->head));
    TRY(head_format(out, again));
    return strcmp(given, again) == 0 ? 0 : -EINVAL;
}

int head_parse(const char *text, struct volume_head *out, struct fault *fault)
{
    if (decode(text, out) == 0)
        return 0;
    return FAIL(fault, FAULT_USAGE,
                "the head is mistyped or cut short, which says nothing about the volume; copy all "
                "%d characters that 'rtnfs ledger head' prints",
                HEAD_TEXT_BYTES - 1);
}

int head_check(const struct volume_head *head, const uint8_t volume_id[VOLUME_ID_BYTES],
               const struct published_index *index, struct fault *fault)
{
    const enum verdict verdict = freshness_judge_head(index, head->head);

    if (memcmp(head->volume, volume_id, sizeof head->volume) != 0)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the head is of another volume; check the share's name and the head with "
                    "whoever gave it, since the server may have put another volume in its place");
    if (verdict == VERDICT_SOUND)
        return 0;
    return FAIL(fault, FAULT_INTEGRITY, "the volume is %s; " PUBLISHED_REMEDY,
                verdict == VERDICT_LEDGER_BEHIND ? "older than the head (a rollback)"
                                                 : "from another history than the head (a fork)");
}

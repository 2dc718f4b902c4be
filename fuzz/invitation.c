/*
 * Invitations, with every checksum taken for good.
 * Input: a byte that says whether the text follows, or the bytes that its letters stand for.
 */
#include "keymgmt/invitation.h"
#include "format/digest.h"
#include "fuzz/fuzz.h"
#include "fuzz/keys.h"
#include "keymgmt/primitive.h"

#include <openssl/evp.h>
#include <string.h>

#define START "BEGIN RTNFS INVITATION"
#define END "END RTNFS INVITATION"

enum way {
    WAY_TEXT,
    WAY_BYTES,
    WAY_COUNT
};

SUBSTITUTE(bool, digest_equal, const uint8_t *a, const uint8_t *b, size_t size)
{
    touch(span_of(a, size));
    touch(span_of(b, size));
    return true;
}

static struct span text_of(struct span bytes)
{
    struct writer out = scratch_writer(2 * bytes.size + sizeof START + sizeof END + 8);

    writer_copy(&out, START, strlen(START));
    out.size += EVP_EncodeBlock(out.data + out.size, bytes.data, (int)bytes.size);
    writer_copy(&out, END, strlen(END));
    return writer_span(&out);
}

/* As a reply to a mail quotes it, in narrow lines. */
static struct span quoted(struct span text)
{
    struct writer out = scratch_writer(2 * text.size + 8);

    for (size_t at = 0; at < text.size; at++) {
        if (at % 7 == 0)
            writer_copy(&out, "\r\n> ", 4);
        writer_u8(&out, text.data[at]);
    }
    return writer_span(&out);
}

int fuzz_one(struct span input)
{
    SCOPED(invitation_clear) struct invitation first = {0};
    SCOPED(invitation_clear) struct invitation second = {0};
    AUTO_SECRET struct secret *text = NULL;
    AUTO_SECRET struct secret *again = NULL;
    struct reader in = reader_of(input);
    const enum way way = take_u8(&in) % WAY_COUNT;
    struct fault fault = {0};

    TRY(explained(invitation_parse(way == WAY_TEXT ? in.rest : text_of(in.rest), &first, &fault),
                  &fault));
    REQUIRE(invitation_format(&first, &text) == 0);
    REQUIRE(invitation_parse(quoted(secret_span(text)), &second, &fault) == 0);
    REQUIRE(invitation_format(&second, &again) == 0 && secret_equal(text, again));
    return 0;
}

void fuzz_prepare(void)
{
    SCOPED(invitation_clear)
    struct invitation invitation = {"nas:/team", .record = keyring_summary(fuzz_volume()->keyring),
                                    .principal = "bob@REALM"};
    AUTO_SECRET struct secret *text = NULL;
    struct writer bytes = scratch_writer(216);

    invitation.key = secret_random(KEY_BYTES);
    invitation.profile = secret_copy(span_of_text("[profile]\n"));
    REQUIRE(invitation_format(&invitation, &text) == 0);
    seed_kind(WAY_TEXT, secret_span(text));
    writer_u16(&bytes, 1);
    writer_opaque(&bytes, span_of_text("nas:/team"));
    seed_kind(WAY_BYTES, span_of(bytes.data, 192));
}

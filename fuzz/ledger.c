/* Exported ledgers, whose MAC is taken to be zero. Input: the file. */
#include "client-module/ledger/export.h"
#include "fuzz/fuzz.h"
#include "fuzz/keys.h"

#include <string.h>

SUBSTITUTE(int, keyring_authenticate, const struct keyring *keyring, uint32_t epoch,
           struct span message, uint8_t out[DIGEST_BYTES])
{
    TRY(REAL(keyring_authenticate)(keyring, epoch, message, out));
    memset(out, 0, DIGEST_BYTES);
    return 0;
}

/* Two machines that swap ledgers must come to the same view of an object. */
static void check_order(const struct ledger_entry *a, const struct ledger_entry *b)
{
    static const enum ledger_order mirrored[] = {
        [LEDGER_SAME] = LEDGER_SAME,
        [LEDGER_NEWER] = LEDGER_OLDER,
        [LEDGER_OLDER] = LEDGER_NEWER,
        [LEDGER_FORKED] = LEDGER_FORKED,
    };
    const enum ledger_order order = ledger_entry_compare(a, b);

    REQUIRE(ledger_entry_compare(b, a) == mirrored[order]);
    REQUIRE(order != LEDGER_NEWER || b->generation > a->generation);
}

int fuzz_one(struct span input)
{
    struct ledger_export export;
    struct ledger_entry previous = {0};
    struct fault fault = {0};
    uint64_t count = 0;

    TRY(explained(ledger_export_open(fuzz_volume()->keyring, input, &export, &fault), &fault));
    touch(export.record);
    struct writer again = scratch_writer(export.entries.size);
    for (struct reader in = reader_of(export.entries); in.rest.size;) {
        struct ledger_entry entry;

        REQUIRE(ledger_entry_decode(&in, &entry) == 0);
        ledger_entry_encode(&again, &entry);
        check_order(&previous, &entry);
        previous = entry;
        count += !(entry.flags & LEDGER_ABSENT);
    }
    REQUIRE(span_equal(writer_span(&again), export.entries) && count == export.count);
    return 0;
}

void fuzz_prepare(void)
{
    const struct volume_facts facts = keyring_facts(fuzz_volume()->keyring);
    struct writer out = scratch_writer(4096);
    struct ledger_entry entry = {0};

    writer_copy(&out, LEDGER_EXPORT_MAGIC, strlen(LEDGER_EXPORT_MAGIC));
    writer_u16(&out, 1);
    writer_copy(&out, facts.volume_id, VOLUME_ID_BYTES);
    writer_u32(&out, facts.epoch);
    writer_opaque(&out, span_of_text("record"));
    while (entry.writer_count < HEADER_WRITERS_MAX) {
        memmove(entry.writers + 1, entry.writers, entry.writer_count++ * sizeof *entry.writers);
        entry.writers[0] = (struct header_writer){entry.writer_count, ++entry.generation};
        ledger_entry_encode(&out, &entry);
    }
    writer_claim(&out, DIGEST_BYTES);
    seed(&out);
}

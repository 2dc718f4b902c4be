#include "client-module/ledger/export.h"

#include "client-module/ledger/records.h"
#include "common/files.h"
#include "common/text.h"

#include <inttypes.h>
#include <string.h>

#define MAGIC "RTNFSLGR"

enum {
    VERSION = 1,
    MAGIC_BYTES = sizeof MAGIC - 1,
    ENVELOPE_BYTES = MAGIC_BYTES + 2 + VOLUME_ID_BYTES + 4 + OBJECT_ID_BYTES,
    PLAIN_BYTES_MAX = LEDGER_EXPORT_BYTES_MAX - ENVELOPE_BYTES - SEAL_OVERHEAD_BYTES,
    IMPORT_BATCH = 20000, /* entries in one turn, for which the mounts wait */
};

struct envelope {
    uint8_t volume_id[VOLUME_ID_BYTES];
    uint32_t epoch;
    uint8_t salt[OBJECT_ID_BYTES];
};

static struct seal_scope scope_of(const struct envelope *envelope)
{
    return (struct seal_scope){SEAL_LEDGER, envelope->epoch, envelope->salt, 0};
}

static void encode_envelope(struct writer *out, const struct envelope *envelope)
{
    writer_copy(out, MAGIC, MAGIC_BYTES);
    writer_u16(out, VERSION);
    writer_copy(out, envelope->volume_id, VOLUME_ID_BYTES);
    writer_u32(out, envelope->epoch);
    writer_copy(out, envelope->salt, sizeof envelope->salt);
}

/* -ENOMSG if it is some other kind of file. */
static int decode_envelope(struct reader *in, struct envelope *out)
{
    struct span magic;
    uint16_t version;

    if (reader_span(in, MAGIC_BYTES, &magic) < 0 || !span_equal(magic, span_of_text(MAGIC)))
        return -ENOMSG;
    TRY(reader_u16(in, &version));
    if (version > VERSION)
        return -EPROTONOSUPPORT;
    TRY(reader_copy(in, out->volume_id, VOLUME_ID_BYTES));
    TRY(reader_u32(in, &out->epoch));
    return reader_copy(in, out->salt, sizeof out->salt);
}

struct body {
    struct writer plain;
    uint64_t count;
};

static void body_clear(struct body *body)
{
    free(body->plain.data);
}

static int reserve(struct writer *plain, size_t more)
{
    size_t capacity = 2 * (plain->size + more);
    uint8_t *data;

    if (plain->size + more > PLAIN_BYTES_MAX)
        return -EFBIG;
    if (plain->size + more <= plain->capacity)
        return 0;
    data = realloc(plain->data, capacity);
    if (!data)
        return -ENOMEM;
    plain->data = data;
    plain->capacity = capacity;
    return 0;
}

static int add_entry(void *context, const struct ledger_entry *entry)
{
    struct body *body = context;

    TRY(reserve(&body->plain, LEDGER_ENTRY_BYTES_MAX));
    ledger_entry_encode(&body->plain, entry);
    body->count += !(entry->flags & LEDGER_GONE);
    return 0;
}

static int fill_body(struct ledger *ledger, void *argument)
{
    SCOPED(kept_record_clear) struct kept_record record;
    struct body *body = argument;

    TRY(kept_record_load(ledger, &record));
    TRY(reserve(&body->plain, sizeof(uint32_t) + record.size));
    writer_opaque(&body->plain, span_of(record.bytes, record.size));
    return tables_each(ledger->tables, TABLES_ALL, add_entry, body);
}

int ledger_export(struct ledger *ledger, const struct keyring *keyring, uint8_t **file,
                  size_t *size, uint64_t *count, struct fault *fault)
{
    struct envelope envelope = {.epoch = keyring_facts(keyring).epoch};
    SCOPED(body_clear) struct body body = {0};
    AUTO_FREE uint8_t *bytes = NULL;
    int result = ledger_transact(ledger, fill_body, &body);
    struct writer out;

    if (result == -EFBIG)
        return FAIL(fault, FAULT_OTHER,
                    "the ledger is too large for an export of 1 GiB; copy its folder '%.500s'",
                    ledger->folder);
    TRY(ledger_explain(ledger->folder, result, fault));
    *size = ENVELOPE_BYTES + body.plain.size + SEAL_OVERHEAD_BYTES;
    *count = body.count;
    bytes = malloc(*size);
    if (!bytes)
        return -ENOMEM;
    memcpy(envelope.volume_id, ledger->volume_id, VOLUME_ID_BYTES);
    TRY(random_fill(envelope.salt, sizeof envelope.salt));
    out = writer_of(bytes, ENVELOPE_BYTES);
    encode_envelope(&out, &envelope);
    TRY(keyring_seal(keyring, scope_of(&envelope), writer_span(&out), writer_span(&body.plain),
                     bytes + ENVELOPE_BYTES));
    *file = TAKE(bytes);
    return 0;
}

int ledger_export_parse(struct span plain, struct ledger_export *out)
{
    struct reader in = reader_of(plain);
    struct ledger_entry entry;

    *out = (struct ledger_export){0};
    TRY(reader_opaque(&in, RECORD_BYTES_MAX, &out->record));
    out->entries = in.rest;
    while (in.rest.size) {
        TRY(ledger_entry_decode(&in, &entry));
        out->count += !(entry.flags & LEDGER_GONE);
    }
    return 0;
}

static int unseal(const struct keyring *keyring, struct span file, struct envelope *envelope,
                  struct ledger_export *out)
{
    struct reader in = reader_of(file);
    AUTO_FREE uint8_t *plain = NULL;

    TRY(decode_envelope(&in, envelope));
    if (memcmp(envelope->volume_id, keyring_facts(keyring).volume_id, VOLUME_ID_BYTES) != 0)
        return -EXDEV;
    if (in.rest.size < SEAL_OVERHEAD_BYTES || file.size > LEDGER_EXPORT_BYTES_MAX)
        return -EBADMSG;
    plain = malloc(in.rest.size);
    if (!plain)
        return -ENOMEM;
    TRY(keyring_open(keyring, scope_of(envelope), span_of(file.data, ENVELOPE_BYTES), in.rest,
                     plain));
    TRY(ledger_export_parse(span_of(plain, in.rest.size - SEAL_OVERHEAD_BYTES), out));
    out->owned = TAKE(plain);
    return 0;
}

int ledger_export_open(const struct keyring *keyring, struct span file, struct ledger_export *out,
                       struct fault *fault)
{
    struct envelope envelope = {0};
    char id[2 * VOLUME_ID_BYTES + 1];
    int result;

    *out = (struct ledger_export){0};
    result = unseal(keyring, file, &envelope, out);
    switch (result) {
    case -ENOMSG:
        return FAIL(fault, FAULT_INTEGRITY,
                    "the file is not an exported ledger; make one with 'rtnfs ledger export'");
    case -EPROTONOSUPPORT:
        return FAIL(fault, FAULT_OTHER, "the exported ledger is in a newer format; upgrade rtnfs");
    case -EXDEV:
        text_hex(envelope.volume_id, VOLUME_ID_BYTES, id);
        return FAIL(fault, FAULT_INTEGRITY,
                    "the exported ledger is of another volume, %s; check the file and the share",
                    id);
    case -ENOKEY:
        return FAIL(fault, FAULT_INTEGRITY,
                    "the exported ledger names key epoch %" PRIu32
                    ", which the server's volume record lacks, so the record has gone back or the "
                    "file is damaged; compare 'rtnfs key list' on both machines",
                    envelope.epoch);
    case -EBADMSG:
        return FAIL(fault, FAULT_INTEGRITY,
                    "the exported ledger is damaged or was changed; export it again, and copy it "
                    "as a binary file");
    default:
        return result;
    }
}

void ledger_export_clear(struct ledger_export *export)
{
    free(TAKE(export->owned));
}

struct merge {
    struct reader in;
    struct ledger_import *import;
};

static int merge_batch(struct ledger *ledger, void *argument)
{
    struct merge *merge = argument;
    struct ledger_entry theirs;
    struct ledger_entry held;

    for (unsigned i = 0; i < IMPORT_BATCH && merge->in.rest.size; i++) {
        enum ledger_order order;

        TRY(ledger_entry_decode(&merge->in, &theirs));
        TRY(tables_get(ledger->tables, theirs.id, &held));
        order = ledger_entry_compare(&held, &theirs);
        if (order == LEDGER_FORKED)
            TRY(merge->import->forked(merge->import->context, &theirs));
        if (order != LEDGER_NEWER)
            continue;
        theirs.flags &= LEDGER_GONE;
        merge->import->newer += !theirs.flags;
        TRY(tables_put(ledger->tables, &theirs));
    }
    return 0;
}

int ledger_import(struct ledger *ledger, const struct ledger_export *export,
                  struct ledger_import *import, struct fault *fault)
{
    struct weighing weighing = {export->record, KEEP_NEWER, &import->record};
    struct merge merge = {reader_of(export->entries), import};
    int result = export->record.size ? ledger_in_turn(ledger, kept_record_weigh, &weighing) : 0;

    while (result == 0 && merge.in.rest.size)
        result = ledger_transact(ledger, merge_batch, &merge);
    return ledger_explain(ledger->folder, result, fault);
}

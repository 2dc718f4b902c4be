#include "client-module/ledger/export.h"

#include "client-module/ledger/records.h"
#include "common/text.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

enum {
    VERSION = 2, /* 1 has no head */
    MAGIC_BYTES = sizeof LEDGER_EXPORT_MAGIC - 1,
    ENVELOPE_BYTES = MAGIC_BYTES + 2 + VOLUME_ID_BYTES + 4 + 18,
    READ_BYTES = 1 << 16,
    IMPORT_BATCH = 20000,    /* entries under one hold of the lock, for which the mounts wait */
    IMPORT_PAUSE_US = 10000, /* in which they get theirs */
};

struct envelope {
    uint8_t volume_id[VOLUME_ID_BYTES];
    uint32_t epoch;
    struct ledger_head head;
};

static void encode_envelope(struct writer *out, const struct envelope *envelope)
{
    writer_copy(out, LEDGER_EXPORT_MAGIC, MAGIC_BYTES);
    writer_u16(out, VERSION);
    writer_copy(out, envelope->volume_id, VOLUME_ID_BYTES);
    writer_u32(out, envelope->epoch);
    ledger_head_encode(out, envelope->head);
}

/* -ENOMSG if it is some other kind of file. */
static int decode_envelope(struct reader *in, struct envelope *out)
{
    struct span magic;
    uint16_t version;

    if (reader_span(in, MAGIC_BYTES, &magic) < 0 ||
        !span_equal(magic, span_of_text(LEDGER_EXPORT_MAGIC)))
        return -ENOMSG;
    TRY(reader_u16(in, &version));
    if (version > VERSION)
        return -EPROTONOSUPPORT;
    TRY(reader_copy(in, out->volume_id, VOLUME_ID_BYTES));
    TRY(reader_u32(in, &out->epoch));
    return version == VERSION ? ledger_head_decode(in, &out->head) : 0;
}

static void writer_free(struct writer *out)
{
    free(out->data);
}

static int reserve(struct writer *out, size_t more)
{
    size_t capacity = 2 * (out->size + more);
    uint8_t *data;

    if (out->size + more > LEDGER_EXPORT_BYTES_MAX)
        return -EFBIG;
    if (out->size + more <= out->capacity)
        return 0;
    data = realloc(out->data, capacity);
    if (!data)
        return -ENOMEM;
    out->data = data;
    out->capacity = capacity;
    return 0;
}

struct draft {
    struct writer *out;
    uint64_t count;
};

static int add_entry(void *context, const struct ledger_entry *entry)
{
    struct draft *draft = context;
    struct ledger_entry exported = *entry;

    exported.flags &= LEDGER_ABSENT | LEDGER_HOMEGROWN;
    TRY(reserve(draft->out, LEDGER_ENTRY_BYTES_MAX + DIGEST_BYTES + READ_BYTES));
    ledger_entry_encode(draft->out, &exported);
    draft->count += !(entry->flags & LEDGER_ABSENT);
    return 0;
}

static int add_body(struct ledger *ledger, void *argument)
{
    SCOPED(kept_record_clear) struct kept_record record;
    struct draft *draft = argument;

    TRY(kept_record_load(ledger, &record));
    TRY(reserve(draft->out, sizeof(uint32_t) + record.size + DIGEST_BYTES));
    writer_opaque(draft->out, span_of(record.bytes, record.size));
    return tables_each(ledger->tables, TABLES_ALL, add_entry, draft);
}

int ledger_export(struct ledger *ledger, const struct keyring *keyring, uint8_t **file,
                  size_t *size, uint64_t *count, struct fault *fault)
{
    struct envelope envelope = {.epoch = keyring_facts(keyring).epoch};
    SCOPED(writer_free) struct writer out = {0};
    struct draft draft = {.out = &out};
    uint8_t mac[DIGEST_BYTES];
    struct ledger_mark mark;
    int result;

    TRY(ledger_recall_mark(ledger, &mark, fault));
    envelope.head = mark.head;
    memcpy(envelope.volume_id, ledger->volume_id, VOLUME_ID_BYTES);
    TRY(reserve(&out, ENVELOPE_BYTES));
    encode_envelope(&out, &envelope);
    result = ledger_transact(ledger, add_body, &draft);
    if (result == -EFBIG)
        return FAIL(fault, FAULT_OTHER,
                    "the ledger is too large for an export of 1 GiB; copy its folder '%.500s'",
                    ledger->folder);
    TRY(ledger_explain(ledger->folder, result, fault));
    TRY(keyring_authenticate(keyring, envelope.epoch, writer_span(&out), mac));
    writer_copy(&out, mac, sizeof mac);
    TRY(writer_end(&out));
    *count = draft.count;
    *size = out.size;
    *file = TAKE(out.data);
    return 0;
}

int ledger_export_read(int fd, uint8_t **file, size_t *size)
{
    SCOPED(writer_free) struct writer out = {0};
    ssize_t got;

    do {
        TRY(reserve(&out, READ_BYTES));
        got = TEMP_FAILURE_RETRY(read(fd, out.data + out.size, READ_BYTES));
        if (got < 0)
            return -errno;
        out.size += got;
    } while (got && memcmp(out.data, LEDGER_EXPORT_MAGIC, MIN(out.size, MAGIC_BYTES)) == 0);
    *size = out.size;
    *file = TAKE(out.data);
    return 0;
}

static int parse(struct span body, struct ledger_export *out)
{
    struct reader in = reader_of(body);
    struct ledger_entry entry;

    *out = (struct ledger_export){0};
    TRY(reader_opaque(&in, RECORD_BYTES_MAX, &out->record));
    out->entries = in.rest;
    while (in.rest.size) {
        TRY(ledger_entry_decode(&in, &entry));
        out->count += !(entry.flags & LEDGER_ABSENT);
    }
    return 0;
}

/* -ENOKEY for an epoch that the volume has not reached, and -EKEYEXPIRED for a retired one. */
static int authenticate(const struct keyring *keyring, struct span file, struct envelope *envelope,
                        struct span *body)
{
    struct volume_facts facts = keyring_facts(keyring);
    struct reader in = reader_of(file);
    uint8_t mac[DIGEST_BYTES];
    uint8_t difference = 0;

    TRY(decode_envelope(&in, envelope));
    if (memcmp(envelope->volume_id, facts.volume_id, VOLUME_ID_BYTES) != 0)
        return -EXDEV;
    if (envelope->epoch > facts.epoch)
        return -ENOKEY;
    if (in.rest.size < sizeof mac)
        return -EBADMSG;
    TRY(reader_span(&in, in.rest.size - sizeof mac, body));
    TRY(keyring_authenticate(keyring, envelope->epoch, span_of(file.data, file.size - sizeof mac),
                             mac));
    for (size_t i = 0; i < sizeof mac; i++) /* in constant time */
        difference |= mac[i] ^ in.rest.data[i];
    if (difference)
        return -EBADMSG;
    return envelope->epoch < facts.min_epoch ? -EKEYEXPIRED : 0;
}

int ledger_export_open(const struct keyring *keyring, struct span file, struct ledger_export *out,
                       struct fault *fault)
{
    struct envelope envelope = {0};
    char id[2 * VOLUME_ID_BYTES + 1];
    struct span body;
    int result = authenticate(keyring, file, &envelope, &body);

    if (result == 0)
        result = parse(body, out);
    out->head = result == -EXDEV ? (struct ledger_head){0} : envelope.head;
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
    case -EKEYEXPIRED:
        return FAIL(fault, FAULT_INTEGRITY,
                    "the exported ledger is under key epoch %" PRIu32
                    ", which is retired, so someone who was removed could have made it; export it "
                    "again",
                    envelope.epoch);
    case -EBADMSG:
        return FAIL(fault, FAULT_INTEGRITY,
                    "the exported ledger is damaged or was changed, or its machine was shown other "
                    "keys; export it again, and copy it as a binary file");
    default:
        return result;
    }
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
        theirs.flags &= LEDGER_ABSENT;
        TRY(tables_get(ledger->tables, theirs.id, &held));
        order = ledger_entry_compare(&held, &theirs);
        if (order == LEDGER_FORKED)
            TRY(merge->import->forked(merge->import->context, &theirs));
        if (order != LEDGER_NEWER)
            continue;
        merge->import->newer += !theirs.flags;
        TRY(tables_put(ledger->tables, &theirs));
    }
    return 0;
}

int ledger_import(struct ledger *ledger, const struct ledger_export *export,
                  struct ledger_import *import, struct fault *fault)
{
    struct comparison comparison = {export->record, KEEP_NEWER, &import->record};
    struct merge merge = {reader_of(export->entries), import};
    int result =
        export->record.size ? ledger_with_lock(ledger, kept_record_compare, &comparison) : 0;

    while (result == 0 && merge.in.rest.size) {
        result = ledger_transact(ledger, merge_batch, &merge);
        usleep(IMPORT_PAUSE_US);
    }
    return ledger_explain(ledger->folder, result, fault);
}

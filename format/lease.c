#include "format/lease.h"

void lease_grant_encode(struct writer *out, const struct lease_grant *grant)
{
    writer_u8(out, grant->rights);
    writer_u64(out, grant->token);
    writer_u64(out, grant->number);
}

int lease_grant_decode(struct reader *in, struct lease_grant *out)
{
    TRY(reader_u8(in, &out->rights));
    TRY(reader_u64(in, &out->token));
    return reader_u64(in, &out->number);
}

static void encode_names(struct writer *out, const struct lease_names *names)
{
    writer_u16(out, names->count);
    for (unsigned i = 0; i < names->count; i++) {
        writer_copy(out, names->items[i].id, OBJECT_ID_BYTES);
        writer_u64(out, names->items[i].number);
    }
}

static int decode_names(struct reader *in, struct lease_names *out)
{
    TRY(reader_u16(in, &out->count));
    if (out->count > LEASE_NAMES_MAX)
        return -EBADMSG;
    for (unsigned i = 0; i < out->count; i++) {
        TRY(reader_copy(in, out->items[i].id, OBJECT_ID_BYTES));
        TRY(reader_u64(in, &out->items[i].number));
    }
    return reader_end(in);
}

void lease_report_encode(struct writer *out, const struct lease_report *report)
{
    writer_u8(out, report->kind);
    writer_u64(out, report->mount_id);
    writer_u64(out, report->token);
    writer_u64(out, report->heard);
    encode_names(out, &report->returned);
}

int lease_report_decode(struct span value, struct lease_report *out)
{
    struct reader in = reader_of(value);

    TRY(reader_u8(&in, &out->kind));
    TRY(reader_u64(&in, &out->mount_id));
    TRY(reader_u64(&in, &out->token));
    TRY(reader_u64(&in, &out->heard));
    return out->kind > REPORT_LEAVE ? -EBADMSG : decode_names(&in, &out->returned);
}

void lease_recalls_encode(struct writer *out, const struct lease_recalls *recalls)
{
    writer_u64(out, recalls->token);
    writer_u8(out, recalls->state);
    writer_u16(out, recalls->term_ms);
    writer_u64(out, recalls->serial);
    encode_names(out, &recalls->recalled);
}

int lease_recalls_decode(struct span value, struct lease_recalls *out)
{
    struct reader in = reader_of(value);

    TRY(reader_u64(&in, &out->token));
    TRY(reader_u8(&in, &out->state));
    TRY(reader_u16(&in, &out->term_ms));
    TRY(reader_u64(&in, &out->serial));
    return out->term_ms > LEASE_TERM_MS_MAX ? -EBADMSG : decode_names(&in, &out->recalled);
}

#include "format/snapshot.h"

#include "common/text.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>

#define ALPHANUMERICS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define TIME_PATTERN "0000-00-00T000000Z"

enum {
    LIST_STEP = 128
};

static int read_count(struct reader *in, int64_t *out)
{
    uint64_t number;

    TRY(reader_u64(in, &number));
    *out = (int64_t)number;
    return number > INT64_MAX ? -EBADMSG : 0;
}

static int read_flag(struct reader *in, bool *out)
{
    uint8_t byte;

    TRY(reader_u8(in, &byte));
    *out = byte;
    return byte > 1 ? -EBADMSG : 0;
}

static int read_name_and_kind(struct reader *in, char name[SNAPSHOT_NAME_BYTES],
                              enum snapshot_kind *kind)
{
    char text[256];
    uint8_t byte;

    TRY(reader_name(in, text));
    TRY(reader_u8(in, &byte));
    if (!snapshot_name_is_valid(text) || byte > SNAPSHOT_TEMPORARY)
        return -EBADMSG;
    *kind = byte;
    return text_format(name, SNAPSHOT_NAME_BYTES, "%s", text);
}

void snapshot_encode(struct writer *out, const struct snapshot *snapshot)
{
    writer_u64(out, snapshot->number);
    writer_name(out, snapshot->name);
    writer_u8(out, snapshot->kind);
    writer_u64(out, snapshot->time);
    writer_u64(out, snapshot->ends);
    writer_u64(out, snapshot->bytes);
    writer_u32(out, snapshot->oldest_epoch);
    writer_u8(out, snapshot->is_foreign);
}

static int decode(struct reader *in, struct snapshot *out)
{
    TRY(read_count(in, &out->number));
    TRY(read_name_and_kind(in, out->name, &out->kind));
    TRY(read_count(in, &out->time));
    TRY(read_count(in, &out->ends));
    TRY(read_count(in, &out->bytes));
    TRY(reader_u32(in, &out->oldest_epoch));
    return read_flag(in, &out->is_foreign);
}

int64_t snapshot_list_last(const struct snapshot_list *list)
{
    return list->count ? list->items[list->count - 1].number : 0;
}

int snapshot_list_add(struct snapshot_list *list, struct span value)
{
    for (struct reader in = reader_of(value); in.rest.size; list->count++) {
        struct snapshot snapshot;

        TRY(decode(&in, &snapshot));
        if (snapshot.number <= snapshot_list_last(list) || list->count == SNAPSHOTS_MAX)
            return -EBADMSG;
        if (list->count % LIST_STEP == 0) {
            struct snapshot *items =
                reallocarray(list->items, list->count + LIST_STEP, sizeof *items);

            if (!items)
                return -ENOMEM;
            list->items = items;
        }
        list->items[list->count] = snapshot;
    }
    return 0;
}

bool snapshot_list_has_room(struct span value)
{
    return value.size + SNAPSHOT_BYTES_MAX <= SNAPSHOT_VALUE_BYTES_MAX;
}

const struct snapshot *snapshot_list_find(const struct snapshot_list *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].name, name) == 0)
            return &list->items[i];
    return NULL;
}

void snapshot_list_clear(struct snapshot_list *list)
{
    free(list->items);
    *list = (struct snapshot_list){0};
}

int64_t snapshot_keep_until(const struct snapshot *snapshot)
{
    return snapshot->kind == SNAPSHOT_TEMPORARY ? 0 : snapshot->ends;
}

bool snapshot_name_is_valid(const char *name)
{
    return strspn(name, ALPHANUMERICS) && strlen(name) < SNAPSHOT_NAME_BYTES &&
           !name[strspn(name, ALPHANUMERICS "._+-")];
}

void snapshot_name_of_time(int64_t time, char out[SNAPSHOT_NAME_BYTES])
{
    (void)snprintf(out, SNAPSHOT_NAME_BYTES, "%s", text_of_stamp(time).text);
}

bool snapshot_name_is_time(const char *name)
{
    for (const char *model = TIME_PATTERN; *model; model++, name++)
        if (*model == '0' ? *name < '0' || *name > '9' : *name != *model)
            return false;
    return !*name;
}

struct snapshot_digits snapshot_spell(int64_t number)
{
    struct snapshot_digits digits;

    text_hex(&(uint64_t){htobe64(number)}, sizeof number, digits.text);
    return digits;
}

int snapshot_unspell(const char **text, int64_t *out)
{
    struct snapshot_digits digits = {0};
    uint64_t number;

    memcpy(digits.text, *text, strnlen(*text, SNAPSHOT_DIGITS));
    TRY(text_unhex(digits.text, &number, sizeof number));
    *text += SNAPSHOT_DIGITS;
    *out = (int64_t)be64toh(number);
    return *out < 0 ? -EINVAL : 0;
}

void snapshot_order_encode(struct writer *out, const struct snapshot_order *order)
{
    writer_name(out, order->name);
    writer_u8(out, order->kind);
    writer_u32(out, order->keep_seconds);
}

int snapshot_order_decode(struct span value, struct snapshot_order *out)
{
    struct reader in = reader_of(value);

    TRY(read_name_and_kind(&in, out->name, &out->kind));
    TRY(reader_u32(&in, &out->keep_seconds));
    return reader_end(&in);
}

void history_summary_encode(struct writer *out, const struct history_summary *summary)
{
    writer_u32(out, summary->count);
    writer_u64(out, summary->bytes);
    writer_u64(out, summary->first_end);
    writer_u64(out, summary->last_end);
    writer_u8(out, summary->is_damaged);
    schedule_encode(out, &summary->schedule);
}

int history_summary_decode(struct span value, struct history_summary *out)
{
    struct reader in = reader_of(value);

    TRY(reader_u32(&in, &out->count));
    TRY(read_count(&in, &out->bytes));
    TRY(read_count(&in, &out->first_end));
    TRY(read_count(&in, &out->last_end));
    TRY(read_flag(&in, &out->is_damaged));
    return schedule_decode(in.rest, &out->schedule);
}

void changes_encode(struct writer *out, const struct changes *changes)
{
    writer_u64(out, changes->born);
    writer_u8(out, changes->is_partial);
    writer_u8(out, changes->has_more);
    writer_copy(out, changes->names.data, changes->names.size);
}

int changes_decode(struct span value, struct changes *out)
{
    struct reader in = reader_of(value);

    TRY(read_count(&in, &out->born));
    TRY(read_flag(&in, &out->is_partial));
    TRY(read_flag(&in, &out->has_more));
    out->names = in.rest;
    return in.rest.size % NAME_HASH_BYTES || (out->has_more && !in.rest.size) ? -EBADMSG : 0;
}

#include "keymgmt/held_record.h"

int held_record_of(const struct keyring *keyring, struct held_record *out)
{
    TRY(keyring_copy_record(keyring, &out->bytes, &out->size));
    return record_decode(span_of(out->bytes, out->size), &out->record);
}

void held_record_clear(struct held_record *held)
{
    record_clear(&held->record);
    free(held->bytes);
    *held = (struct held_record){0};
}

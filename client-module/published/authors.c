#include "client-module/published/authors.h"

#include "common/text.h"
#include "format/published.h"
#include "keymgmt/held_record.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct person {
    const char *name;
    const char *principal;
};

/* The present slots, and then the former ones from the latest. Gives NULLs past the end. */
static struct person person_at(const struct record *record, size_t place)
{
    const size_t past_count = record->summary.epoch - 1;

    if (place < record->slot_count)
        return (struct person){record->slots[place].name, record->slots[place].principal};
    place -= record->slot_count;
    if (place >= past_count)
        return (struct person){0};
    const struct past_epoch *past = &record->past[past_count - 1 - place];

    return (struct person){past->name, past->principal};
}

void author_name(const struct keyring *keyring, uint32_t author, char out[256])
{
    SCOPED(held_record_clear) struct held_record held = {0};
    struct person person;
    uint32_t each;

    (void)snprintf(out, 256, "%08" PRIx32, author);
    if (held_record_of(keyring, &held) < 0)
        return;
    for (size_t i = 0; (person = person_at(&held.record, i)).name; i++) {
        if (strcmp(person.name, RECOVERY_SLOT_NAME) != 0 &&
            published_author_of(person.principal, &each) == 0 && each == author) {
            (void)snprintf(out, 256, "%s", person.name);
            return;
        }
    }
}

int author_by_name(const struct keyring *keyring, const char *name, uint32_t *out)
{
    SCOPED(held_record_clear) struct held_record held = {0};
    struct person person;

    TRY(held_record_of(keyring, &held));
    for (size_t i = 0; (person = person_at(&held.record, i)).name; i++)
        if (strcmp(person.name, name) == 0)
            return published_author_of(person.principal, out);
    if (text_unhex(name, out, sizeof *out) < 0)
        return -ENOENT;
    *out = be32toh(*out);
    return 0;
}

#include "cli/keys/list.h"

#include "cli/output.h"
#include "client-module/credential/identity.h"
#include "common/text.h"
#include "keymgmt/keyring.h"
#include "keymgmt/roles.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

/* Any admin or host may have chosen a name, so it is escaped. Empty text becomes NULL. */
static json_t *json_of_name(const char *name)
{
    char escaped[4 * 256];

    text_escape(name, escaped, sizeof escaped);
    return *name ? json_string(escaped) : NULL;
}

static json_t *json_of_moment(uint64_t seconds)
{
    const time_t moment = (time_t)seconds;
    char text[32];
    struct tm parts;

    return json_string(gmtime_r(&moment, &parts) && strftime(text, sizeof text, "%FT%TZ", &parts)
                           ? text
                           : "unknown");
}

static const char *kind_of(const struct record_slot *slot)
{
    static const char *const kinds[] = {[SLOT_PASSPHRASE] = "passphrase",
                                        [SLOT_RECOVERY] = "recovery",
                                        [SLOT_IDENTITY] = "identity",
                                        [SLOT_INVITATION] = "identity",
                                        [SLOT_KEYLESS] = "none"};

    if (slot_is_unused_invitation(slot))
        return "invitation";
    return slot->kind < COUNT_OF(kinds) && kinds[slot->kind] ? kinds[slot->kind] : "unknown";
}

static json_t *describe(const struct record_slot *slot)
{
    char recipient[RECIPIENT_TEXT_BYTES];
    const uint64_t end = slot->has_ended ? slot->until : slot_end(slot);

    recipient_format(slot->heir.state == HEIR_SIGNED ? slot->heir.public_key : slot->public_key,
                     recipient);
    return json_pack("{so? so? ss sb so ss so* ss so? sb sb so? sb sb}", "name",
                     json_of_name(slot->name), "principal", json_of_name(slot->principal), "kind",
                     kind_of(slot), "admin", slot->admin, "since", json_of_moment(slot->created),
                     "public_key", recipient, "made_by", json_of_name(slot->maker), "role",
                     role_name(slot->role), "until", end == NO_END ? NULL : json_of_moment(end),
                     "ended", slot_end(slot) <= (uint64_t)time(NULL), "may_invite",
                     slot->may_invite, "host", json_of_name(slot->host), "vouched_for",
                     !slot_is_unvouched(slot), "awaits_admin", slot->heir.state != HEIR_NONE);
}

static json_t *describe_all(const struct record *record)
{
    const struct record_summary *summary = &record->summary;
    json_t *slots = json_array();
    json_t *adoptions = json_array();
    char id[(2 * VOLUME_ID_BYTES) + 1];
    int failed = 0;

    for (size_t i = 0; i < record->slot_count; i++)
        failed |= json_array_append_new(slots, describe(&record->slots[i]));
    for (size_t i = 0; i < record->adoption_count; i++)
        failed |= json_array_append_new(
            adoptions, json_pack("{so? so?}", "leaver", json_of_name(record->adoptions[i].leaver),
                                 "adopter", json_of_name(record->adoptions[i].adopter)));
    text_hex(summary->volume_id, VOLUME_ID_BYTES, id);
    return json_pack("{ss sI sI sI so so}", "volume_id", failed ? NULL : id, "serial",
                     (json_int_t)summary->serial, "epoch", (json_int_t)summary->epoch, "min_epoch",
                     (json_int_t)summary->min_epoch, "slots", slots, "adoptions", adoptions);
}

static const char *text_at(const json_t *item, const char *key)
{
    return json_string_value(json_object_get(item, key)) ?: "";
}

static bool flag_at(const json_t *item, const char *key)
{
    return json_is_true(json_object_get(item, key));
}

static void print_note(const char *words, const char *text)
{
    if (*text)
        printf(", %s %s", words, text);
}

static void print_notes(const json_t *slot)
{
    const char *kind = text_at(slot, "kind");

    fputs(strcmp(kind, "identity") == 0 ? text_at(slot, "public_key") : kind, stdout);
    if (flag_at(slot, "awaits_admin"))
        fputs(", new key waits for an admin's mount", stdout);
    else
        print_note(strcmp(kind, "invitation") == 0 ? "from" : "first set by",
                   text_at(slot, "made_by"));
    if (flag_at(slot, "may_invite"))
        fputs(", may invite", stdout);
    print_note("guest of", text_at(slot, "host"));
    if (flag_at(slot, "ended"))
        fputs(", ended", stdout);
    else
        print_note("until", text_at(slot, "until"));
    putchar('\n');
}

static void print_table(const json_t *all, const struct record_summary *summary)
{
    const json_t *slots = json_object_get(all, "slots");
    const json_t *adoptions = json_object_get(all, "adoptions");
    int name_width = sizeof "NAME" - 1;
    int user_width = sizeof "USER" - 1;

    for (size_t i = 0; i < json_array_size(slots); i++) {
        name_width = MAX(name_width, (int)strlen(text_at(json_array_get(slots, i), "name")));
        user_width = MAX(user_width, (int)strlen(text_at(json_array_get(slots, i), "principal")));
    }
    printf("Volume id: %s\nKey epoch: %u", text_at(all, "volume_id"), summary->epoch);
    if (summary->min_epoch < summary->epoch)
        printf(" (epochs from %u are still accepted; 'rtnfs rekey' retires them)",
               summary->min_epoch);
    printf("\n\n%-*s  %-*s  %-12s  %-20s  KEY\n", name_width, "NAME", user_width, "USER", "ROLE",
           "SINCE");
    for (size_t i = 0; i < json_array_size(slots); i++) {
        const json_t *slot = json_array_get(slots, i);
        char role[32];

        (void)snprintf(role, sizeof role, "%s%s", text_at(slot, "role"),
                       flag_at(slot, "admin") ? ",admin" : "");
        printf("%-*s  %-*s  %-12s  %-20s  ", name_width, text_at(slot, "name"), user_width,
               text_at(slot, "principal"), role, text_at(slot, "since"));
        print_notes(slot);
    }
    for (size_t i = 0; i < json_array_size(adoptions); i++)
        printf("%s%s has adopted the files of %s.\n", i ? "" : "\n",
               text_at(json_array_get(adoptions, i), "adopter"),
               text_at(json_array_get(adoptions, i), "leaver"));
}

int key_list_print(const struct record *record, bool as_json, struct fault *fault)
{
    AUTO(json_decref) json_t *all = describe_all(record);

    if (!all)
        return FAIL(fault, FAULT_OTHER, "out of memory; free some and try again");
    if (as_json)
        output_print_json(all);
    else
        print_table(all, &record->summary);
    return 0;
}

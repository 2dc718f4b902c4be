#include "cli/keys/list.h"

#include "client-module/credential/identity.h"
#include "common/json.h"
#include "common/text.h"
#include "keymgmt/peers.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

/* A slot as text. Any admin may have chosen the name, so it is escaped. */
struct row {
    char name[4 * 256];
    char principal[4 * 256];
    char maker[4 * 256];
    const char *kind;
    char since[32];
    char recipient[RECIPIENT_TEXT_BYTES];
};

static void describe(const struct peer *peer, struct row *out)
{
    static const char *const kinds[] = {[SLOT_PASSPHRASE] = "passphrase",
                                        [SLOT_RECOVERY] = "recovery",
                                        [SLOT_IDENTITY] = "identity"};
    time_t created = (time_t)peer->created;
    struct tm parts;

    text_escape(peer->name, out->name, sizeof out->name);
    text_escape(peer->principal, out->principal, sizeof out->principal);
    text_escape(peer->maker, out->maker, sizeof out->maker);
    out->kind = peer->kind < COUNT_OF(kinds) && kinds[peer->kind] ? kinds[peer->kind] : "unknown";
    if (!gmtime_r(&created, &parts) || !strftime(out->since, sizeof out->since, "%FT%TZ", &parts))
        stpcpy(out->since, "unknown");
    recipient_format(peer->public_key, out->recipient);
}

static int print_json(struct volume_facts facts, const char *id, const struct peer *peers,
                      size_t count)
{
    AUTO(json_decref) json_t *slots = json_array();
    AUTO(json_decref) json_t *all = NULL;
    struct row row;

    for (size_t i = 0; i < count; i++) {
        describe(&peers[i], &row);
        if (json_array_append_new(slots, json_pack("{ss ss ss sb ss ss ss*}", "name", row.name,
                                                   "principal", row.principal, "kind", row.kind,
                                                   "admin", peers[i].admin, "since", row.since,
                                                   "public_key", row.recipient, "made_by",
                                                   *row.maker ? row.maker : NULL)))
            return -ENOMEM;
    }
    all = json_pack("{ss sI sI sI sO}", "volume_id", id, "serial", (json_int_t)facts.serial,
                    "epoch", (json_int_t)facts.epoch, "min_epoch", (json_int_t)facts.min_epoch,
                    "slots", slots);
    if (!all)
        return -ENOMEM;
    /* The program's exit reports a failure of standard output. */
    (void)json_dumpf(all, stdout, JSON_INDENT(2));
    putchar('\n');
    return 0;
}

static void print_table(struct volume_facts facts, const char *id, const struct peer *peers,
                        size_t count)
{
    int name_width = sizeof "NAME" - 1;
    int user_width = sizeof "USER" - 1;
    struct row row;

    for (size_t i = 0; i < count; i++) {
        describe(&peers[i], &row);
        name_width = MAX(name_width, (int)strlen(row.name));
        user_width = MAX(user_width, (int)strlen(row.principal));
    }
    printf("Volume id: %s\nKey epoch: %u", id, facts.epoch);
    if (facts.min_epoch < facts.epoch)
        printf(" (epochs from %u are still accepted; 'rtnfs rekey' retires them)", facts.min_epoch);
    printf("\n\n%-*s  %-*s  %-6s  %-20s  KEY\n", name_width, "NAME", user_width, "USER", "ROLE",
           "SINCE");
    for (size_t i = 0; i < count; i++) {
        describe(&peers[i], &row);
        printf("%-*s  %-*s  %-6s  %-20s  %s%s%s\n", name_width, row.name, user_width, row.principal,
               peers[i].admin ? "admin" : "member", row.since,
               peers[i].kind == SLOT_IDENTITY ? row.recipient : row.kind,
               *row.maker ? ", first set by " : "", row.maker);
    }
}

int key_list_print(const struct keyring *keyring, bool as_json, struct fault *fault)
{
    struct volume_facts facts = keyring_facts(keyring);
    AUTO_FREE struct peer *peers = NULL;
    char id[(2 * VOLUME_ID_BYTES) + 1];
    size_t count = 0;
    int result = keyring_peers(keyring, &peers, &count);

    text_hex(facts.volume_id, VOLUME_ID_BYTES, id);
    if (result == 0 && as_json)
        result = print_json(facts, id, peers, count);
    else if (result == 0)
        print_table(facts, id, peers, count);
    return result < 0 ? FAIL(fault, FAULT_OTHER, "out of memory; free some and try again") : 0;
}

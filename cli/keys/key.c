/* rtnfs key: who can open a volume (docs/reference/slots.md). */
#include "cli/command.h"
#include "cli/keys/list.h"
#include "cli/keys/newcomer.h"
#include "cli/keys/passwd.h"
#include "cli/keys/recovery_key.h"
#include "client-module/credential/identity.h"
#include "common/log.h"
#include "common/text.h"

#include <stdio.h>
#include <string.h>

static int command_list(int argc, char **argv, struct fault *fault)
{
    SCOPED(session_clear) struct session session = SESSION_START(session);
    bool as_json = false;
    const struct option_spec specs[] = {
        SESSION_OPTIONS(session),
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "key list",
        .arguments = "SHARE",
        .summary = "Shows the volume's id, and who can open it, as what, and until when.",
        .options = specs,
    };
    const char *share;

    TRY(options_parse(&usage, argc, argv, &share, fault));
    TRY(session_open(&session, share, fault));
    return key_list_print(&session.record, as_json, fault);
}

static int command_add(int argc, char **argv, struct fault *fault)
{
    SCOPED(session_clear) struct session session = SESSION_START(session);
    struct newcomer newcomer = {.change = {KEY_ADD, .terms.role = ROLE_MEMBER}};
    struct key_change *change = &newcomer.change;
    uint8_t public_key[PUBLIC_KEY_BYTES];
    char id[(2 * VOLUME_ID_BYTES) + 1];
    const char *recipient = NULL;
    const struct option_spec specs[] = {
        {"recipient", .value = "KEY", .text = &recipient,
         .help = "the person's public key, age1..."},
        NEW_PASSPHRASE_OPTIONS(session),
        {"admin", .flag = &newcomer.words.admin, .help = "let them add and remove people"},
        NEWCOMER_OPTIONS(newcomer),
        SESSION_OPTIONS(session),
        {0},
    };
    const struct usage usage = {
        .command = "key add",
        .arguments = "SHARE NAME",
        .summary = "Gives the user NAME a key slot, for a public key or a passphrase.",
        .options = specs,
        .details = "The role is member unless another is given, and a mirror needs no key.\n"
                   "Someone who may invite, and is no admin, adds a guest.",
    };
    const char *arguments[2];

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    TRY(newcomer_parse(&newcomer, arguments[1], fault));
    const bool has_passphrase = session.new_source.file || session.new_source.command;

    if (recipient ? has_passphrase : !has_passphrase && change->terms.role != ROLE_MIRROR)
        return FAIL(fault, FAULT_USAGE,
                    "a slot has one key; give either --recipient or --new-passfile");
    if (recipient) {
        TRY(recipient_parse(recipient, public_key, fault));
        change->public_key = public_key;
    }
    TRY(session_open(&session, arguments[0], fault));
    TRY(newcomer_qualify(&newcomer, &session, fault));
    if (has_passphrase) {
        TRY(session_read_new_passphrase(&session, change->principal, fault));
        change->credential = &session.new_credential;
    }
    TRY(session_apply(&session, *change, fault));
    text_hex(keyring_facts(session.keyring).volume_id, VOLUME_ID_BYTES, id);
    printf("Added %s%s.\n", change->name, session.own.admin ? "" : ", as your guest");
    if (change->terms.role == ROLE_MIRROR)
        return 0;
    if (recipient)
        printf("The first time, they mount with: --identity FILE --volume-id %s\n", id);
    else if (strcmp(change->maker, change->principal) != 0)
        puts("Whoever knows this first passphrase can open the slot until they run 'rtnfs key "
             "passwd'.");
    return 0;
}

static void report_vouching(const struct record *record, const char *name)
{
    const struct record_slot *slot = record_slot_named(record, name);

    if (slot && *slot->host)
        puts(slot->is_countersigned
                 ? "You vouch for this guest's key, so sealed ranges can be given to it."
                 : "This guest gets no sealed ranges until they have joined, and you have vouched "
                   "for their host and then for them.");
}

static int command_role(int argc, char **argv, struct fault *fault)
{
    SCOPED(session_clear) struct session session = SESSION_START(session);
    struct key_change change = {.kind = KEY_ROLE};
    struct term_words words = {0};
    const struct option_spec specs[] = {
        UNTIL_OPTION(words),
        MAY_INVITE_OPTION(words),
        {"no-invite", .flag = &words.no_invite, .help = "take that right away"},
        {"admin", .flag = &words.admin, .help = "let them add and remove people"},
        {"no-admin", .flag = &words.no_admin, .help = "take that right away"},
        {"discard-sealed", .flag = &change.discard_sealed,
         .help = "make a mirror even of a slot that alone opens sealed ranges"},
        SESSION_OPTIONS(session),
        {0},
    };
    const struct usage usage = {
        .command = "key role",
        .arguments = "SHARE NAME ROLE",
        .summary = "Gives the user of the key slot NAME another role, at once. For admins.",
        .options = specs,
        .details = "ROLE is " ROLE_NAMES ". Below member, nobody stays an\n"
                   "admin. Their guests keep no more than they have. For a guest, it also vouches\n"
                   "for their key, so that sealed ranges can be given to them.",
    };
    const char *arguments[3];

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    change.name = arguments[1];
    words.role = arguments[2];
    TRY(terms_parse(&words, &change.terms, fault));
    TRY(session_open(&session, arguments[0], fault));
    TRY((change.terms.role == ROLE_MIRROR ? session_apply_with_care
                                          : session_apply)(&session, change, fault));
    printf("%s now has the role %s.\n", change.name, words.role);
    report_vouching(&session.record, change.name);
    return 0;
}

static void report_leavers(const struct record *record, const char *name, uint32_t epoch_before)
{
    const struct past_epoch *gone = NULL;

    for (const struct past_epoch *past = record->past + epoch_before - 1;
         past < record->past + record->summary.epoch - 1; past++) {
        if (strcmp(past->name, name) == 0)
            gone = past;
        else if (past->ending == ENDING_LAPSED && !record_slot_named(record, past->name))
            printf("Their guest or invitation '%s' is removed too.\n", past->name);
    }
    for (size_t i = 0; gone && i < record->slot_count; i++) {
        const struct record_slot *slot = &record->slots[i];

        if (slot->kind != SLOT_RECOVERY && strcmp(slot->principal, gone->principal) == 0 &&
            strcmp(gone->name, RECOVERY_SLOT_NAME) != 0)
            log_warning("%s still has the key slot '%s'; if they are leaving, remove that too",
                        slot->principal, slot->name);
    }
}

static int command_remove(int argc, char **argv, struct fault *fault)
{
    SCOPED(session_clear) struct session session = SESSION_START(session);
    struct key_change change = {.kind = KEY_REMOVE};
    const struct option_spec specs[] = {
        {"discard-sealed", .flag = &change.discard_sealed,
         .help = "even if sealed ranges open only with that slot"},
        SESSION_OPTIONS(session),
        {0},
    };
    const struct usage usage = {
        .command = "key remove",
        .arguments = "SHARE NAME",
        .summary = "Removes the key slot NAME, and starts a new key epoch.",
        .options = specs,
        .details =
            "That key's mounts stop, and it opens nothing that is written afterwards.\n"
            "It refuses if the person would keep a way in, or a sealed range would be lost.\n"
            "Their guests go too. It is for admins, and for a host with their own guests.",
    };
    const char *arguments[2];

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    TRY(session_open(&session, arguments[0], fault));
    change.name = arguments[1];
    const uint32_t epoch = keyring_summary(session.keyring).epoch;

    TRY(session_apply_with_care(&session, change, fault));
    if (!session.own.admin) {
        printf("Your guest %s is shut out. Their key is retired when an admin next mounts.\n",
               arguments[1]);
        return 0;
    }
    printf("Removed %s. That key opens nothing that is written from now on.\n"
           "To re-encrypt what was written before, run 'rtnfs rekey' on a mount.\n",
           arguments[1]);
    report_leavers(&session.record, change.name, epoch);
    return 0;
}

static int command_recovery(int argc, char **argv, struct fault *fault)
{
    SCOPED(session_clear) struct session session = SESSION_START(session);
    struct key_change change = {.kind = KEY_RECOVERY, .credential = &session.new_credential};
    SCOPED(revision_clear) struct revision trial = {0};
    bool as_json = false;
    const struct option_spec specs[] = {
        {"discard-sealed", .flag = &change.discard_sealed,
         .help = "even if sealed ranges may open only with the old key"},
        SESSION_OPTIONS(session),
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "key recovery",
        .arguments = "SHARE",
        .summary = "Prints a new recovery key, and removes the old one. For admins.",
        .options = specs,
    };
    const char *share;

    TRY(options_parse(&usage, argc, argv, &share, fault));
    TRY(session_open(&session, share, fault));
    session.new_credential =
        (struct credential){CREDENTIAL_RECOVERY_KEY, .keys = secret_random(RECOVERY_KEY_BYTES)};
    TRY(record_explain(session.new_credential.keys ? 0 : -ENOMEM, fault));
    change.principal = session_principal(&session);
    /* So that no key is printed for a change that is then refused. */
    TRY(revision_make(session.keyring, &change, &trial, fault));
    TRY(recovery_key_print(session.keyring, session.new_credential.keys, as_json, fault));
    TRY(session_apply(&session, change, fault));
    if (!as_json)
        puts("This key is now in force, and the old one is not. Keep it somewhere safe.");
    return 0;
}

int command_key(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"list", "show who can open a volume", command_list},
        {"add", "let someone in, by public key or passphrase", command_add},
        {"role", "change what someone may do, and for how long", command_role},
        {"remove", "shut someone out, and start a new key epoch", command_remove},
        {"passwd", "replace your passphrase or identity", command_key_passwd},
        {"recovery", "replace the recovery key", command_recovery},
        {0},
    };

    return options_dispatch("rtnfs key", commands, argc, argv, fault);
}

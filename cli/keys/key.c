/* rtnfs key: who can open a volume (docs/reference/slots.md). */
#include "cli/command.h"
#include "cli/keys/list.h"
#include "cli/keys/recovery_key.h"
#include "cli/keys/sealed_check.h"
#include "cli/mount_options.h"
#include "cli/options.h"
#include "client-module/credential/identity.h"
#include "client-module/share/share.h"
#include "client-module/volume/records.h"
#include "common/log.h"
#include "common/text.h"
#include "keymgmt/peers.h"

#include <stdio.h>
#include <string.h>
#include <unistr.h>

struct session {
    struct share share;
    struct mount_options options;
    struct credential_source new_source;
    struct keyring *keyring;
    struct peer own;
    struct credential new_credential; /* a passphrase or recovery key, if one is set */
    uint8_t *record;
    size_t record_size;
};

#define SESSION_START(session)                                                                     \
    {                                                                                              \
        .options = {.share = &(session).share, .port_only = true }                                 \
    }
#define SESSION_OPTIONS(session) SHARE_OPTIONS(&(session).options), PORT_OPTIONS(&(session).options)
#define NEW_PASSPHRASE_OPTIONS(session)                                                            \
    {"new-passfile", .value = "FILE", .text = &(session).new_source.file,                          \
     .help = "read the new passphrase from this file"},                                            \
    {                                                                                              \
        "new-extpass", .value = "COMMAND", .text = &(session).new_source.command,                  \
                       .help = "read it from this shell command's output"                          \
    }

static void session_clear(struct session *session)
{
    share_clear(&session->share);
    keyring_free(session->keyring);
    credential_clear(&session->new_credential);
    free(session->record);
}

static int session_open(struct session *session, const char *share_text, struct fault *fault)
{
    session->share.text = share_text;
    if (session->new_source.file && session->new_source.command)
        return FAIL(fault, FAULT_USAGE,
                    "both --new-passfile and --new-extpass are given; choose one");
    TRY(mount_options_finish(&session->options, fault));
    TRY(share_connect(&session->share, fault));
    TRY(share_unlock(&session->share, &session->keyring, &session->record, &session->record_size,
                     fault));
    return record_explain(keyring_own_peer(session->keyring, &session->own), fault);
}

static const char *principal_of(const struct session *session)
{
    return nfs_client_principal(session->share.client);
}

static int read_new_passphrase(struct session *session, const char *principal, struct fault *fault)
{
    session->new_source.known[0] = share_volume_name(&session->share);
    session->new_source.known[1] = session->share.host;
    session->new_source.known[2] = principal;
    TRY(credential_read(session->new_source, true, &session->new_credential, fault));
    if (session->new_credential.kind == CREDENTIAL_IDENTITIES)
        return FAIL(fault, FAULT_USAGE,
                    "the new passphrase is a private key; add an identity by its public key, with "
                    "'rtnfs key add --recipient'");
    return 0;
}

static int apply(struct session *session, struct key_change change, struct fault *fault)
{
    free(TAKE(session->record));
    TRY(record_change(session->share.client, share_volume_name(&session->share), session->keyring,
                      &change, &session->record, &session->record_size, fault));
    share_note_record(&session->share, span_of(session->record, session->record_size));
    return 0;
}

/* For a change that ends a slot's private key. */
static int apply_with_care(struct session *session, struct key_change change, struct fault *fault)
{
    SCOPED(revision_clear) struct revision trial = {0};

    if (!change.discard_sealed) {
        TRY(revision_make(session->keyring, &change, &trial, fault));
        TRY(sealed_check(&session->share, session->keyring,
                         span_of(session->record, session->record_size),
                         span_of(trial.record, trial.size), fault));
    }
    return apply(session, change, fault);
}

static int command_list(int argc, char **argv, struct fault *fault)
{
    SCOPED(session_clear) struct session session = SESSION_START(session);
    bool as_json = false;
    const struct option_spec specs[] = {
        SESSION_OPTIONS(session),
        {"json", .flag = &as_json, .help = "print one JSON object"},
        {0},
    };
    const struct usage usage = {
        .command = "key list",
        .arguments = "SHARE",
        .summary = "Shows the volume's id, and who can open it since when.",
        .options = specs,
    };
    const char *share;

    TRY(options_parse(&usage, argc, argv, &share, fault));
    TRY(session_open(&session, share, fault));
    return key_list_print(session.keyring, as_json, fault);
}

static int check_name(const char *name, bool may_have_realm, struct fault *fault)
{
    char escaped[256];
    size_t length = strlen(name);

    /* Without quoting it, since it may be the key that belongs after --recipient. */
    if (strcasestr(name, "AGE-SECRET-KEY-"))
        return FAIL(fault, FAULT_USAGE, "the name is a private key; give a user name");
    text_escape(name, escaped, sizeof escaped);
    if (length == 0 || length >= sizeof escaped || u8_check((const uint8_t *)name, length) ||
        (strcmp(name, escaped) != 0 && !strchr(name, '\\')) || strpbrk(name, "\t\r\n") ||
        strchr(" @", name[0]) || strchr(" @", name[length - 1]))
        return FAIL(fault, FAULT_USAGE,
                    "'%.300s' is not a user name; give 1 to 255 bytes of printable text, with no "
                    "space or @ at either end",
                    name);
    if (!may_have_realm && strchr(name, '@'))
        return FAIL(fault, FAULT_USAGE,
                    "the name '%s' has a realm; leave that out, or give it with --user", name);
    return 0;
}

/* A user with no realm is of the admin's. */
static int qualify(const struct session *session, const char *user, char out[256],
                   struct fault *fault)
{
    const char *realm = strchr(user, '@') ? NULL : strrchr(principal_of(session), '@');

    if (text_format(out, 256, "%s%s", user, realm ? realm : "") < 0)
        return FAIL(fault, FAULT_USAGE,
                    "the user name is too long; with its realm it may have 255 bytes");
    return 0;
}

static int command_add(int argc, char **argv, struct fault *fault)
{
    SCOPED(session_clear) struct session session = SESSION_START(session);
    uint8_t public_key[PUBLIC_KEY_BYTES];
    char id[(2 * VOLUME_ID_BYTES) + 1];
    char principal[256];
    struct key_change change = {.kind = KEY_ADD, .principal = principal, .public_key = public_key};
    const char *recipient = NULL;
    const char *user = NULL;
    const struct option_spec specs[] = {
        {"recipient", .value = "KEY", .text = &recipient,
         .help = "the person's public key, age1..."},
        NEW_PASSPHRASE_OPTIONS(session),
        {"admin", .flag = &change.admin, .help = "let them add and remove people"},
        {"user", .value = "USER", .text = &user, .help = "whose slot it is, if not NAME's"},
        SESSION_OPTIONS(session),
        {0},
    };
    const struct usage usage = {
        .command = "key add",
        .arguments = "SHARE NAME",
        .summary = "Gives the user NAME a key slot, for a public key or a passphrase. For admins.",
        .options = specs,
    };
    const char *arguments[2];

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    change.name = arguments[1];
    TRY(check_name(change.name, false, fault));
    if (user)
        TRY(check_name(user, true, fault));
    if (!recipient == !(session.new_source.file || session.new_source.command))
        return FAIL(fault, FAULT_USAGE,
                    "a slot has one key; give either --recipient or --new-passfile");
    if (recipient)
        TRY(recipient_parse(recipient, public_key, fault));
    TRY(session_open(&session, arguments[0], fault));
    TRY(revision_require_admin(session.keyring, fault));
    TRY(qualify(&session, user ? user : change.name, principal, fault));
    change.maker =
        session.own.kind == SLOT_RECOVERY ? principal_of(&session) : session.own.principal;
    if (!recipient) {
        TRY(read_new_passphrase(&session, principal, fault));
        change.credential = &session.new_credential;
    }
    TRY(apply(&session, change, fault));
    text_hex(keyring_facts(session.keyring).volume_id, VOLUME_ID_BYTES, id);
    printf("Added %s.\n", change.name);
    if (recipient)
        printf("The first time, they mount with: --identity FILE --volume-id %s\n", id);
    else if (strcmp(change.maker, principal) != 0)
        puts("Whoever knows this first passphrase can open the slot for good, even after it is "
             "changed.\nSo if you leave, the slot must go too. One added with --recipient need "
             "not.");
    return 0;
}

static void warn_of_other_slots(const struct session *session)
{
    SCOPED(record_clear) struct record record = {0};
    const struct past_epoch *gone;

    if (record_decode(span_of(session->record, session->record_size), &record) < 0 ||
        record.summary.epoch == 1)
        return;
    gone = &record.past[record.summary.epoch - 2];
    for (size_t i = 0; i < record.slot_count; i++) {
        const struct record_slot *slot = &record.slots[i];

        if (slot->kind != SLOT_RECOVERY && strcmp(slot->principal, gone->principal) == 0 &&
            strcmp(gone->name, RECOVERY_SLOT_NAME) != 0)
            log_warning("%s still has the key slot '%s'; if they are leaving, remove that "
                        "too",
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
        .summary = "Removes the key slot NAME, and starts a new key epoch. For admins.",
        .options = specs,
        .details = "That key's mounts stop, and it opens nothing that is written afterwards.\n"
                   "It refuses if the person would keep a way in, or a sealed range would be lost.",
    };
    const char *arguments[2];

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    TRY(session_open(&session, arguments[0], fault));
    change.name = arguments[1];
    TRY(apply_with_care(&session, change, fault));
    printf("Removed %s. That key opens nothing that is written from now on.\n"
           "To re-encrypt what was written before, run 'rtnfs rekey' on a mount.\n",
           arguments[1]);
    warn_of_other_slots(&session);
    return 0;
}

static int command_passwd(int argc, char **argv, struct fault *fault)
{
    SCOPED(session_clear) struct session session = SESSION_START(session);
    struct key_change change = {.kind = KEY_PASSPHRASE, .credential = &session.new_credential};
    bool rotate = false;
    bool no_rotate = false;
    const struct option_spec specs[] = {
        NEW_PASSPHRASE_OPTIONS(session),
        {"rotate", .flag = &rotate, .help = "replace the keys behind it too (an admin's default)"},
        {"no-rotate", .flag = &no_rotate, .help = "keep those keys, and so your running mounts"},
        {"discard-sealed", .flag = &change.discard_sealed,
         .help = "even if sealed ranges open only with the forgotten one"},
        SESSION_OPTIONS(session),
        {0},
    };
    const struct usage usage = {
        .command = "key passwd",
        .arguments = "SHARE",
        .summary = "Changes your passphrase. Given the recovery key, it replaces a forgotten one.",
        .options = specs,
        .details =
            "An old copy of the volume record still opens with the old passphrase. Rotating\n"
            "makes that useless for whatever is written afterwards, and stops your mounts\n"
            "until they are unlocked. Only an admin can rotate.",
    };
    const char *share;

    TRY(options_parse(&usage, argc, argv, &share, fault));
    if (rotate && no_rotate)
        return FAIL(fault, FAULT_USAGE, "both --rotate and --no-rotate are given; choose one");
    TRY(session_open(&session, share, fault));
    if (rotate)
        TRY(revision_require_admin(session.keyring, fault));
    change.principal = principal_of(&session);
    if (session.own.kind == SLOT_RECOVERY && no_rotate)
        return FAIL(fault, FAULT_USAGE,
                    "a forgotten passphrase's keys cannot be kept; leave out --no-rotate");
    if (session.own.kind == SLOT_RECOVERY)
        change.kind = KEY_RESET;
    else if (session.own.admin && !no_rotate)
        change.kind = KEY_ROTATE;
    if (session.own.kind != SLOT_IDENTITY) /* which is refused below */
        TRY(read_new_passphrase(&session, principal_of(&session), fault));
    TRY((change.kind == KEY_RESET ? apply_with_care : apply)(&session, change, fault));
    if (change.kind == KEY_RESET)
        puts("Set a new passphrase, with new keys. Mounts opened with the old one have stopped.\n"
             "Your sealed ranges now open only with the recovery key: mount with that, and run "
             "'rtnfs rekey'.");
    else if (change.kind == KEY_ROTATE)
        puts("Changed the passphrase and its keys. The old one opens nothing that is written from "
             "now on.\nMounts that were opened with it have stopped; run 'rtnfs unlock' on each.\n"
             "To re-encrypt what was written before, run 'rtnfs rekey' on a mount.");
    else
        printf("Changed the passphrase. An old copy of the volume record still opens with the old "
               "passphrase.\nIf others may know it, %s.\n",
               session.own.admin
                   ? "run this again without --no-rotate"
                   : "have an admin add a new slot for you, run 'rtnfs rekey' from this one, and "
                     "only then\nhave this one removed");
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
        {"json", .flag = &as_json, .help = "print one JSON object"},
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
    change.principal = principal_of(&session);
    /* So that no key is printed for a change that is then refused. */
    TRY(revision_make(session.keyring, &change, &trial, fault));
    TRY(recovery_key_print(session.keyring, session.new_credential.keys, as_json, fault));
    TRY(apply(&session, change, fault));
    if (!as_json)
        puts("This key is now in force, and the old one is not. Keep it somewhere safe.");
    return 0;
}

int command_key(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"list", "show who can open a volume", command_list},
        {"add", "let someone in, by public key or passphrase", command_add},
        {"remove", "shut someone out, and start a new key epoch", command_remove},
        {"passwd", "change your passphrase", command_passwd},
        {"recovery", "replace the recovery key", command_recovery},
        {0},
    };

    return options_dispatch("rtnfs key", commands, argc, argv, fault);
}

#include "cli/keys/passwd.h"

#include "cli/keys/own_mounts.h"
#include "cli/keys/secret_file.h"
#include "cli/saved/folder.h"
#include "client-module/credential/identity.h"
#include "client-module/credential/parse.h"
#include "common/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static int apply(struct session *session, struct key_change change, struct fault *fault)
{
    const bool waits = change.kind == KEY_ROTATE && !session->own.admin;
    AUTO(json_decref) json_t *mounts = waits ? own_mounts_find(session) : NULL;

    TRY((change.kind == KEY_RESET ? session_apply_with_care : session_apply)(session, change,
                                                                             fault));
    own_mounts_renew(mounts, session->new_credential.text);
    return 0;
}

static void report_rotation(const struct session *session, const char *what)
{
    printf("Changed the %s and its keys. ", what);
    if (session->own.admin)
        puts("The old one opens nothing that is written from now on.\n"
             "Mounts that were opened with it have stopped; run 'rtnfs unlock' on each.\n"
             "To re-encrypt what was written before, run 'rtnfs rekey' on a mount.");
    else
        puts("This waits for an admin: until one has mounted the\n"
             "volume, an old copy of its record still opens with the old one. Mounts that were\n"
             "opened with that on other machines will then stop, until you run 'rtnfs unlock'.\n"
             "After that, sealed ranges get new keys when their owner runs 'rtnfs rekey'.");
}

static int change_passphrase(struct session *session, struct key_change change, struct fault *fault)
{
    TRY(session_read_new_passphrase(session, change.principal, fault));
    TRY(apply(session, change, fault));
    if (change.kind == KEY_ROTATE)
        report_rotation(session, "passphrase");
    else if (change.kind == KEY_RESET)
        puts("Set a new passphrase, with new keys. Mounts opened with the old one have stopped.\n"
             "Your sealed ranges now open only with the recovery key: mount with that, and run "
             "'rtnfs rekey'.");
    else
        puts("Changed the passphrase. An old copy of the volume record still opens with the old "
             "passphrase.\nIf others may know it, run this again without --no-rotate.");
    if (session->options.source.file == session->options.texts[TEXT_PASSFILE])
        printf("The share reads its passphrase from %s, so put the new one there.\n",
               session->options.source.file);
    return 0;
}

static int fail_to_append(const char *path, int result, struct fault *fault)
{
    return FAIL(
        fault, FAULT_OTHER,
        "cannot add a key to '%.500s': %s; nothing was changed, so give --new-identity FILE", path,
        strerror(-result));
}

/*
 * The old keys stay, since the server may not get the change, and they may open other volumes. It
 * is written in place, since other saved shares may have links to it.
 */
static int append_identity(const char *path, const struct secret *text, struct fault *fault)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    const off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    AUTO_CREDENTIAL struct credential all = {0};

    if (size < 0)
        return fail_to_append(path, -errno, fault);
    int result = fd_write_all(fd, span_of_text("\n")) ?: fd_write_all(fd, secret_span(text));

    if (result == 0 && fsync(fd))
        result = -errno;
    if (result == 0 && credential_read((struct credential_source){.identity = path}, false, &all,
                                       &(struct fault){0}) < 0)
        result = -EFBIG;
    if (result == 0)
        return 0;
    return fail_to_append(path, ftruncate(fd, size) ? -errno : result, fault);
}

/* No file is changed but a saved share's own. */
static int change_identity(struct session *session, struct key_change change, const char *new_path,
                           struct fault *fault)
{
    const char *old_path = session->options.source.identity;
    SCOPED(revision_clear) struct revision trial = {0};
    AUTO_SECRET struct secret *text = NULL;
    char recipient[RECIPIENT_TEXT_BYTES];

    if (change.kind != KEY_ROTATE || credential_is_given(session->new_source) ||
        !(new_path || saved_holds(old_path)))
        return FAIL(fault, FAULT_USAGE,
                    "key slot '%s' has no passphrase; to replace its identity, give only "
                    "--new-identity FILE, which this writes",
                    session->own.name);
    TRY(record_explain(identity_generate(&text, recipient), fault));
    TRY(credential_decode(text, "the new identity", true, &session->new_credential, fault));
    TRY(revision_make(session->keyring, &change, &trial, fault));
    TRY(new_path ? secret_file_create(new_path, text, fault)
                 : append_identity(old_path, text, fault));
    TRY(apply(session, change, fault));
    report_rotation(session, "identity");
    printf("Your new identity is in %s. Replace the copies that you keep.\n", new_path ?: old_path);
    return 0;
}

int command_key_passwd(int argc, char **argv, struct fault *fault)
{
    SCOPED(session_clear) struct session session = SESSION_START(session);
    struct key_change change = {.kind = KEY_PASSPHRASE, .credential = &session.new_credential};
    const char *new_identity = NULL;
    bool rotate = false;
    bool no_rotate = false;
    const struct option_spec specs[] = {
        NEW_PASSPHRASE_OPTIONS(session),
        {"new-identity", .value = "FILE", .text = &new_identity,
         .help = "write the identity that replaces yours to this new file"},
        {"rotate", .flag = &rotate, .help = "replace the keys behind it too (the default)"},
        {"no-rotate", .flag = &no_rotate, .help = "keep those keys, and so your running mounts"},
        {"discard-sealed", .flag = &change.discard_sealed,
         .help = "even if sealed ranges open only with the forgotten one"},
        SESSION_OPTIONS(session),
        {0},
    };
    const struct usage usage = {
        .command = "key passwd",
        .arguments = "SHARE",
        .summary = "Replaces your passphrase or identity.\n"
                   "Given the recovery key, it replaces a forgotten passphrase.",
        .options = specs,
        .details =
            "An old copy of the volume record still opens with the old passphrase. Rotating\n"
            "makes that useless for whatever is written afterwards, and stops your mounts\n"
            "until they are unlocked. Unless you are an admin, that waits for an admin's mount.\n"
            "An identity is replaced in the same way: in place, if 'rtnfs join' made it.",
    };
    const char *share;

    TRY(options_parse(&usage, argc, argv, &share, fault));
    if (rotate && no_rotate)
        return FAIL(fault, FAULT_USAGE, "both --rotate and --no-rotate are given; choose one");
    TRY(session_open(&session, share, fault));
    change.principal = session_principal(&session);
    if (session.own.kind == SLOT_RECOVERY && no_rotate)
        return FAIL(fault, FAULT_USAGE,
                    "a forgotten passphrase's keys cannot be kept; leave out --no-rotate");
    if (session.own.kind == SLOT_RECOVERY)
        change.kind = KEY_RESET;
    else if (!no_rotate)
        change.kind = KEY_ROTATE;
    if (session.own.kind == SLOT_IDENTITY || session.own.kind == SLOT_INVITATION)
        return change_identity(&session, change, new_identity, fault);
    if (new_identity)
        return FAIL(fault, FAULT_USAGE, "key slot '%s' has no identity; leave out --new-identity",
                    session.own.name);
    return change_passphrase(&session, change, fault);
}

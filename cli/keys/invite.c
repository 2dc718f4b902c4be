/* rtnfs invite: writes the one file that brings somebody in. */
#include "cli/command.h"

#include "cli/keys/newcomer.h"
#include "cli/keys/secret_file.h"
#include "common/text.h"
#include "keymgmt/curve.h"
#include "keymgmt/invitation.h"
#include "keymgmt/primitive.h"

#include <stdio.h>
#include <string.h>

struct request {
    struct newcomer newcomer;
    const char *their_profile;
    const char *address;
    const char *output;
};

static int enclose_profile(const char *path, struct invitation *invitation, struct fault *fault)
{
    SCOPED(profile_clear) struct profile profile = {0};

    TRY(profile_load(path, &profile, fault));
    if (strcmp(profile.principal, invitation->principal) != 0)
        return FAIL(
            fault, FAULT_USAGE,
            "%.300s is the profile of %s, and not of %s; give theirs, or name its user with --user",
            path, profile.principal, invitation->principal);
    invitation->profile = secret_new(INVITATION_PROFILE_BYTES_MAX);
    if (!invitation->profile)
        return -ENOMEM;
    struct writer text = writer_of(secret_bytes(invitation->profile), INVITATION_PROFILE_BYTES_MAX);

    TRY(profile_encode(&profile, &text));
    secret_shorten(invitation->profile, text.size);
    return 0;
}

/* A trial shows when it will lapse, and spares writing a file for a change that is refused. */
static int try_change(const struct session *session, const struct key_change *change,
                      struct invitation *invitation, enum role *role, struct fault *fault)
{
    SCOPED(revision_clear) struct revision trial = {0};
    SCOPED(record_clear) struct record record = {0};

    TRY(revision_make(session->keyring, change, &trial, fault));
    TRY(record_decode(span_of(trial.record, trial.size), &record));
    const struct record_slot *slot = record_slot_with(&record, change->public_key);

    invitation->record = keyring_summary(session->keyring);
    invitation->record.serial++;
    invitation->lapses = slot_end(slot);
    *role = slot->role;
    return 0;
}

static int invite(struct session *session, struct request *request, struct fault *fault)
{
    SCOPED(invitation_clear) struct invitation invitation = {.key = secret_random(KEY_BYTES)};
    struct key_change change = request->newcomer.change;
    const struct share *share = &session->share;
    AUTO_SECRET struct secret *text = NULL;
    uint8_t public_key[PUBLIC_KEY_BYTES];
    enum role role;

    TRY(invitation.key ? x25519_public(invitation.key, public_key) : -ENOMEM);
    change.public_key = public_key;
    TRY(text_format(invitation.address, sizeof invitation.address, "%s",
                    request->address ?: share->text));
    memcpy(invitation.principal, change.principal, sizeof invitation.principal);
    if (!request->address) {
        invitation.nfs_port = share->nfs.port;
        invitation.kdc_port = share->kdc_port;
        invitation.policy_port = share->policy_port;
    }
    if (request->their_profile)
        TRY(enclose_profile(request->their_profile, &invitation, fault));
    TRY(try_change(session, &change, &invitation, &role, fault));
    TRY(share_take_head(share, &invitation.head, fault));
    TRY(invitation_format(&invitation, &text));
    TRY(secret_file_create(request->output, text, fault));
    const int result = session_apply(session, change, fault);

    if (result < 0 && fault->kind != FAULT_UNREACHABLE) /* after which it may be good */
        unlink(request->output);
    TRY(result);
    printf("Invited %s as %s%s.\nHand the file over privately. They run 'rtnfs join FILE', once, "
           "within a week.\n",
           change.name, role_name(role), session->own.admin ? "" : ", and as your guest");
    return 0;
}

int command_invite(int argc, char **argv, struct fault *fault)
{
    SCOPED(session_clear) struct session session = SESSION_START(session);
    struct request request = {.newcomer.change = {KEY_INVITE, .terms.role = ROLE_EDITOR}};
    const struct option_spec specs[] = {
        {"output", .value = "FILE", .text = &request.output, .help = "the invitation to write"},
        {"their-profile", .value = "FILE", .text = &request.their_profile,
         .help = "enclose their profile"},
        NEWCOMER_OPTIONS(request.newcomer),
        {"address", .value = "HOST:/NAME", .text = &request.address,
         .help = "how they reach the volume, if not as you do"},
        SESSION_OPTIONS(session),
        {0},
    };
    const struct usage usage = {
        .command = "invite",
        .arguments = "SHARE NAME",
        .summary = "Writes an invitation, with which the user NAME can join the volume once.",
        .options = specs,
        .details = "The role is editor unless another is given. Someone who may invite, and is no\n"
                   "admin, invites a guest. Until it is used, the file is a key to the volume.",
    };
    const char *arguments[2];

    TRY(options_parse(&usage, argc, argv, arguments, fault));
    if (!request.output)
        return FAIL(fault, FAULT_USAGE, "the invitation needs a place; add --output FILE");
    if (request.address)
        TRY(share_parse(&(struct share){.text = request.address}, true, fault));
    TRY(newcomer_parse(&request.newcomer, arguments[1], fault));
    TRY(session_open(&session, arguments[0], fault));
    TRY(newcomer_qualify(&request.newcomer, &session, fault));
    return invite(&session, &request, fault);
}

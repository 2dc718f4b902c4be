/* rtnfs join: uses an invitation up, and saves the share. */
#include "cli/command.h"

#include "cli/options.h"
#include "cli/saved/folder.h"
#include "client-module/credential/identity.h"
#include "client-module/published/head.h"
#include "client-module/volume/records.h"
#include "common/files.h"
#include "common/text.h"
#include "keymgmt/curve.h"
#include "keymgmt/invitation.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

struct joining {
    struct share share;
    struct mount_options options;
    const char *name;
    struct invitation invitation;
    char volume_id[2 * VOLUME_ID_BYTES + 1];
    struct saved_draft draft;
    char profile_path[PATH_MAX];
    struct credential identity;
    uint8_t public_key[PUBLIC_KEY_BYTES];
    struct keyring *keyring;
    uint8_t *record;
    size_t record_size;
};

static void joining_clear(struct joining *joining)
{
    share_clear(&joining->share);
    keyring_free(joining->keyring);
    invitation_clear(&joining->invitation);
    saved_draft_close(&joining->draft);
    credential_clear(&joining->identity);
    free(joining->record);
}

static int read_invitation(const char *path, struct invitation *out, struct fault *fault)
{
    AUTO_SECRET struct secret *text = secret_new(INVITATION_TEXT_BYTES_MAX);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    size_t size = 0;
    const int result = fd < 0 ? -errno
                       : !text
                           ? -ENOMEM
                           : fd_read_all(fd, secret_bytes(text), INVITATION_TEXT_BYTES_MAX, &size);

    if (result < 0 && result != -EFBIG)
        return FAIL(fault, FAULT_USAGE,
                    "cannot read '%.500s': %s; give the file that 'rtnfs invite' wrote", path,
                    strerror(-result));
    return invitation_parse(span_of(secret_bytes(text), result < 0 ? 0 : size), out, fault);
}

/* It is on the disk before the server hears of it, and a second try finds it there. */
static int take_identity(struct joining *joining, struct fault *fault)
{
    AUTO_SECRET struct secret *text = NULL;
    char recipient[RECIPIENT_TEXT_BYTES];
    char path[PATH_MAX];

    TRY(saved_draft_open(secret_span(joining->invitation.key), &joining->draft, fault));
    TRY(saved_draft_path(&joining->draft, SAVED_IDENTITY, path));
    joining->draft.is_kept = access(path, F_OK) == 0;
    if (!joining->draft.is_kept) {
        TRY(identity_generate(&text, recipient));
        TRY(file_replace(path, secret_span(text), S_IRUSR | S_IWUSR));
    }
    TRY(credential_read((struct credential_source){.identity = path}, false, &joining->identity,
                        fault));
    return x25519_public(joining->identity.keys, joining->public_key);
}

static int reach_server(struct joining *joining, struct fault *fault)
{
    const struct invitation *invitation = &joining->invitation;
    struct share *share = &joining->share;

    if (invitation->profile && !share->profile_path) {
        TRY(saved_draft_path(&joining->draft, SAVED_PROFILE, joining->profile_path));
        TRY(file_replace(joining->profile_path, secret_span(invitation->profile),
                         S_IRUSR | S_IWUSR));
        share->profile_path = joining->profile_path;
    }
    if (share->text == invitation->address) {
        share->nfs.port = share->nfs.port ?: invitation->nfs_port;
        share->kdc_port = share->kdc_port ?: share->profile_path ? invitation->kdc_port : 0;
        share->policy_port = share->policy_port ?: invitation->policy_port;
    }
    TRY(share_connect(share, fault));
    char member[256];

    share_ask_member(share, member);
    if (strcmp(member, invitation->principal) != 0)
        return FAIL(fault, FAULT_DENIED,
                    "this invitation is for %s, and you are %s; give that user's --profile, or run "
                    "kinit as them",
                    invitation->principal, nfs_client_principal(share->client));
    return 0;
}

/* Returns 1 if an earlier try has joined. */
static int check_invitation(struct joining *joining, struct fault *fault)
{
    SCOPED(record_clear) struct record record = {0};
    struct fault refusal = {0};

    if (share_fetch_record(&joining->share, &joining->record, &joining->record_size, &refusal) <
        0) {
        if (refusal.kind != FAULT_DENIED)
            return FAIL(fault, refusal.kind, "%s", refusal.text);
        TRY(invitation_check_time(&joining->invitation, fault));
        return FAIL(
            fault, FAULT_DENIED,
            "this invitation has been withdrawn, or its key slot removed; ask for a new one");
    }
    TRY(record_explain(record_decode(span_of(joining->record, joining->record_size), &record),
                       fault));
    return invitation_check(&joining->invitation, &record, joining->public_key, fault);
}

static int replace_key(struct joining *joining, struct fault *fault)
{
    const struct credential one_time = {CREDENTIAL_IDENTITIES, .keys = joining->invitation.key};
    const struct key_change change = {KEY_JOIN, .credential = &joining->identity};
    const struct span record = span_of(joining->record, joining->record_size);
    const struct invitation *invitation = &joining->invitation;
    const struct volume_head head = head_of(invitation->record.volume_id, invitation->head);
    struct share *share = &joining->share;

    TRY(keyring_unlock(record, NULL, &one_time, &joining->keyring, fault));
    TRY(share_follow(share, joining->keyring, record, fault));
    AUTO(edition_release) struct edition *edition = published_edition(share->published);

    TRY(head_check(&head, invitation->record.volume_id, &edition->index, fault));
    free(TAKE(joining->record));
    joining->draft.is_kept = true;
    return record_change(share->client, share_volume_name(share), joining->keyring, &change,
                         &joining->record, &joining->record_size, fault);
}

static int join(struct joining *joining, struct fault *fault)
{
    TRY(take_identity(joining, fault));
    TRY(reach_server(joining, fault));
    const int has_joined = check_invitation(joining, fault);

    TRY(has_joined);
    TRY(saved_check_free(joining->name, fault));
    if (!has_joined)
        TRY(replace_key(joining, fault));
    share_note_record(&joining->share, span_of(joining->record, joining->record_size));
    TRY(saved_draft_finish(&joining->draft, &joining->options, joining->invitation.record.volume_id,
                           joining->name, fault));
    printf("Joined. Your key is new, and stays on this machine. The invitation is used up.\n"
           "To mount the volume, run: rtnfs mount %s DIR\n",
           joining->name);
    return 0;
}

int command_join(int argc, char **argv, struct fault *fault)
{
    SCOPED(joining_clear)
    struct joining joining = {.options = {.share = &joining.share, .port_only = true}};
    const struct option_spec specs[] = {
        {"name", .value = "NAME", .text = &joining.name,
         .help = "save the share as this, and not by the volume's name"},
        {"profile", .value = "FILE", .text = &joining.share.profile_path,
         .help = "reach the server with this profile, if none is enclosed"},
        {"address", .value = "HOST:/NAME", .text = &joining.share.text,
         .help = "reach the volume here, and not where the invitation says"},
        HEAD_OPTION(&joining.share.head),
        PORT_OPTIONS(&joining.options),
        {0},
    };
    const struct usage usage = {
        .command = "join",
        .arguments = "FILE",
        .summary = "Uses an invitation up, makes you a key of your own, and saves the share.",
        .options = specs,
        .details = "If it is cut short, run it again.",
    };
    const char *path;

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(share_guard_process(fault));
    TRY(read_invitation(path, &joining.invitation, fault));
    text_hex(joining.invitation.record.volume_id, VOLUME_ID_BYTES, joining.volume_id);
    joining.share.volume_id = joining.volume_id;
    joining.share.text = joining.share.text ?: joining.invitation.address;
    TRY(share_parse(&joining.share, true, fault));
    joining.name = joining.name ?: share_volume_name(&joining.share);
    return join(&joining, fault);
}

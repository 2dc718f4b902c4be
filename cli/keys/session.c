#include "cli/keys/session.h"

#include "cli/keys/sealed_check.h"
#include "client-module/volume/records.h"
#include "common/log.h"
#include "keymgmt/roles.h"

static int decode_record(struct session *session, struct fault *fault)
{
    return record_explain(
        record_decode(span_of(session->stored, session->stored_size), &session->record), fault);
}

static void drop_record(struct session *session)
{
    record_clear(&session->record);
    free(TAKE(session->stored));
}

void session_clear(struct session *session)
{
    share_clear(&session->share);
    keyring_free(session->keyring);
    credential_clear(&session->new_credential);
    drop_record(session);
}

int session_open(struct session *session, const char *share_text, struct fault *fault)
{
    session->share.text = share_text;
    if (session->new_source.file && session->new_source.command)
        return FAIL(fault, FAULT_USAGE,
                    "both --new-passfile and --new-extpass are given; choose one");
    TRY(mount_options_finish(&session->options, fault));
    session->share.bears_damage = true; /* so that whoever has spoilt it can be removed */
    TRY(share_connect(&session->share, fault));
    TRY(share_unlock(&session->share, &session->keyring, &session->stored, &session->stored_size,
                     fault));
    share_ask_member(&session->share, session->member);
    TRY(decode_record(session, fault));
    return record_explain(keyring_own_peer(session->keyring, &session->own), fault);
}

const char *session_principal(const struct session *session)
{
    return session->member;
}

int session_read_new_passphrase(struct session *session, const char *principal, struct fault *fault)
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

int session_apply(struct session *session, struct key_change change, struct fault *fault)
{
    drop_record(session);
    TRY(record_change(session->share.client, share_volume_name(&session->share), session->keyring,
                      &change, &session->stored, &session->stored_size, fault));
    share_note_record(&session->share, span_of(session->stored, session->stored_size));
    TRY(decode_record(session, fault));
    const struct record_slot *own = record_slot_with(&session->record, session->own.public_key);

    if (own && slot_has_key(own) &&
        keyring_update(session->keyring, span_of(session->stored, session->stored_size)) == 0)
        share_publish_record(&session->share);
    return 0;
}

int session_apply_with_care(struct session *session, struct key_change change, struct fault *fault)
{
    SCOPED(revision_clear) struct revision trial = {0};

    if (!change.discard_sealed && session->own.admin) {
        TRY(revision_make(session->keyring, &change, &trial, fault));
        TRY(sealed_check(&session->share, session->keyring, &session->record,
                         span_of(trial.record, trial.size), fault));
    }
    return session_apply(session, change, fault);
}

/* A volume or export as the user names it, HOST:/NAME: reaching it, and opening it. */
#pragma once

#include "client-module/nfs/client.h"
#include "client-module/volume/record_watch.h"
#include "client-module/volume/volume.h"
#include "keymgmt/credential.h"
#include "rpcsec_gss/profile.h"

#include <limits.h>

/* Called only once the record has been checked, so that nobody is asked in vain. It may block. */
struct credential_reader {
    int (*read)(const void *context, struct credential *out, struct fault *fault);
    const void *context;
};

struct share {
    /* From the caller. */
    const char *text;
    const char *profile_path;
    struct credential_reader reader;
    const char *volume_id;
    const char *head;
    bool
        no_ledger; /* consult neither this machine's ledger nor the published one, but for a head */
    enum published_depth depth; /* to which share_unlock reads that */
    bool bears_damage;          /* of that, with a warning, unless there is a head */
    struct nfs_settings nfs;    /* here and in the next two, a port of zero means the default */
    uint16_t kdc_port;
    uint16_t policy_port;

    bool may_be_offline; /* if this machine has pinned something of it */

    /* From share_parse. */
    char host[256];
    char path[PATH_MAX]; /* starts with a slash */

    /* From share_connect. */
    struct profile profile;
    struct nfs_client *client;
    struct fault outage; /* why it is offline; or FAULT_NONE */

    /* From share_follow. */
    struct record_watch *watch;
    struct ledger *ledger; /* these two are NULL with no_ledger */
    struct published *published;
};

/* As sec= spells them. */
extern const char *const share_security_names[NFS_SEC_SYS + 1];

bool share_is_address(const char *text);
/* Checks what the caller gave. A volume's path is one name; a plain export's may be more. */
MUST_CHECK int share_parse(struct share *share, bool is_volume, struct fault *fault);
const char *share_volume_name(const struct share *share);
uint16_t share_nfs_port(const struct share *share);
/*
 * If there is a profile, reads it, and keeps Kerberos from this machine's settings. share_connect
 * does this too. Call it before there are threads.
 */
MUST_CHECK int share_load_profile(struct share *share, struct fault *fault);

/* Readies the process to hold keys and to lose connections. */
MUST_CHECK int share_guard_process(struct fault *fault);
/* Calls share_guard_process. Makes threads, so fork first. */
MUST_CHECK int share_connect(struct share *share, struct fault *fault);
/* What the ledger knows the share by. */
void share_ledger_key(const struct share *share, char out[PATH_MAX]);
struct remote share_remote(const struct share *share);
/* The principal that the caller's slots have: their own, unless an import has renamed them. */
void share_ask_member(const struct share *share, char out[256]);
/* Notes a record that this process has stored. A failure is only a warning. */
void share_note_record(const struct share *share, struct span record);

/*
 * The two halves of share_unlock, which note nothing. The first checks the record against the pin
 * and the ledger; *record must start as NULL. The second needs no connection. The caller frees the
 * results, even after a failure.
 */
MUST_CHECK int share_fetch_record(const struct share *share, uint8_t **record, size_t *size,
                                  struct fault *fault);
MUST_CHECK int share_open_record(const struct share *share, struct span record,
                                 const char *principal, struct keyring **keyring,
                                 struct fault *fault);
/*
 * For a ring that has just been opened from the record: has it follow later ones, and reads the
 * published ledger. It must outlive share_clear.
 */
MUST_CHECK int share_follow(struct share *share, struct keyring *keyring, struct span record,
                            struct fault *fault);
/* Holds the volume to the share's head, if it has one, as far as can be told with no key. */
MUST_CHECK int share_peek_head(const struct share *share, const uint8_t volume_id[VOLUME_ID_BYTES],
                               struct fault *fault);
/* Publishes the ring's record, if there is a published ledger. A failure is only a warning. */
void share_publish_record(const struct share *share);
/* Reads that whole, and gives a head that covers all that this machine has written. */
MUST_CHECK int share_take_head(const struct share *share, struct ledger_head *out,
                               struct fault *fault);
/*
 * Checks the volume's record, asks for the credential, and as an admin tends the record
 * (volume/records.h). The ring then follows later records
 * until share_clear. The caller frees both results, even after a failure.
 */
MUST_CHECK int share_unlock(struct share *share, struct keyring **keyring, uint8_t **record,
                            size_t *size, struct fault *fault);
/* Calls share_unlock. The caller frees the store, and then the keyring even after a failure. */
MUST_CHECK int share_open_volume(struct share *share, const struct store_settings *settings,
                                 struct keyring **keyring, struct store **out, struct fault *fault);
/* The same for a share with an outage. It fails with that if it lacks something. The caller frees
 * *disk last. */
MUST_CHECK int share_open_offline(struct share *share, const struct store_settings *settings,
                                  uint64_t disk_bytes, struct keyring **keyring,
                                  struct disk_cache **disk, struct store **out,
                                  struct fault *fault);
void share_clear(struct share *share);

/* rtnfs init: makes a volume. */
#include "cli/command.h"
#include "cli/keys/recovery_key.h"
#include "cli/mount_options.h"
#include "cli/options.h"
#include "cli/saved/folder.h"
#include "client-module/share/share.h"
#include "client-module/volume/records.h"
#include "client-module/volume/snapshot/remote.h"
#include "client-module/volume/volume.h"
#include "common/log.h"

#include <stdio.h>
#include <string.h>

static int set_schedule(const struct share *share, const struct schedule *schedule)
{
    AUTO(nfs_call_free)
    struct nfs_call *call = record_call_new(share->client, share_volume_name(share));
    uint8_t bytes[SCHEDULE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);

    if (!call)
        return -ENOMEM;
    schedule_encode(&value, schedule);
    nfs_setxattr(call, KEY_SCHEDULE, writer_span(&value));
    return nfs_call_run(call);
}

/* With no schedule, the server gives it the default one. */
static int create(const struct mount_options *options, enum suite suite, bool compresses,
                  const struct schedule *schedule, const char *saved_name, bool as_json,
                  struct fault *fault)
{
    const struct share *share = options->share;
    const char *name = share_volume_name(share);
    struct credential_source source = options->source;
    SCOPED(new_volume_clear) struct new_volume made = {0};
    AUTO_CREDENTIAL struct credential credential = {0};

    TRY(volume_check_absent(share->client, name, fault));
    source.known[0] = name;
    source.known[1] = share->host;
    source.known[2] = nfs_client_principal(share->client);
    TRY(credential_read(source, true, &credential, fault));
    TRY(keyring_create(suite, compresses ? RECORD_COMPRESSES : 0,
                       nfs_client_principal(share->client), &credential, &made, fault));
    credential_clear(&credential);

    /* Printed first, so that whatever fails, no volume exists whose recovery key nobody has. */
    TRY(recovery_key_print(made.keyring, made.recovery_key, as_json, fault));
    TRY(volume_create(share->client, name, &made, fault));
    share_note_record(share, span_of(made.record, made.record_size));
    const int scheduled = schedule ? set_schedule(share, schedule) : 0;

    if (compresses)
        log_warning(COMPRESSION_WARNING);
    if (saved_name &&
        saved_add(options, keyring_facts(made.keyring).volume_id, saved_name, fault) < 0)
        return FAIL(fault, fault->kind,
                    "the volume is made, but is still to be saved with 'rtnfs share add': %s",
                    fault->text);
    if (scheduled < 0)
        return FAIL(fault, FAULT_OTHER,
                    "the volume is made, but has the default schedule: %s; mount it, and run "
                    "'rtnfs snapshot policy'",
                    strerror(-scheduled));
    if (!as_json && isatty(STDOUT_FILENO))
        printf("\nThe volume is ready. Keep the recovery key somewhere safe: it is not shown "
               "again,\nand it is the only way in if you forget the passphrase.\n");
    return 0;
}

int command_init(int argc, char **argv, struct fault *fault)
{
    SCOPED(share_clear) struct share share = {0};
    struct mount_options options = {.share = &share, .port_only = true, .address_only = true};
    const char *saved_name = NULL;
    const char *suite_text = suite_name(SUITE_AES256);
    const char *schedule_text = NULL;
    struct schedule schedule;
    enum suite suite;
    bool compresses = false;
    bool as_json = false;
    const struct option_spec specs[] = {
        SHARE_OPTIONS(&options),
        {"suite", .value = "NAME", .text = &suite_text, .help = "aes256 (the default) or aes128"},
        {"compress", .flag = &compresses,
         .help = "compress files; sizes then tell the server about contents"},
        {"name", .value = "NAME", .text = &saved_name, .help = "save the share under this name"},
        {"snapshots", .value = "RULES", .text = &schedule_text,
         .help = "their schedule, or off (" SCHEDULE_DEFAULT ")"},
        PORT_OPTIONS(&options),
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "init",
        .arguments = "SHARE",
        .summary = "Creates the encrypted volume SHARE, which is HOST:/NAME, and prints its id "
                   "and a recovery key.",
        .options = specs,
    };

    TRY(options_parse(&usage, argc, argv, &share.text, fault));
    if (suite_by_name(suite_text, &suite) < 0)
        return FAIL(fault, FAULT_USAGE, "unknown suite '%.200s'; use aes256 or aes128", suite_text);
    if (schedule_text)
        TRY(schedule_parse(schedule_text, &schedule, fault));
    if (share.head)
        return FAIL(fault, FAULT_USAGE, "a new volume has no head yet; leave --head out");
    if (share.volume_id)
        return FAIL(fault, FAULT_USAGE,
                    "a new volume gets an id of its own; leave --volume-id out");
    TRY(mount_options_finish(&options, fault));
    if (saved_name)
        TRY(saved_check_free(saved_name, fault));
    TRY(share_connect(&share, fault));
    return create(&options, suite, compresses, schedule_text ? &schedule : NULL, saved_name,
                  as_json, fault);
}

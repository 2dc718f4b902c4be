/* rtnfs init: makes a volume. */
#include "cli/command.h"
#include "cli/mount_options.h"
#include "cli/options.h"
#include "cli/share.h"
#include "client-module/volume/volume.h"
#include "common/files.h"
#include "common/text.h"

#include <stdio.h>
#include <string.h>

/* Past stdio, whose buffer would keep a copy of the key. */
static int print_keys(const struct new_volume *made)
{
    struct volume_facts facts = keyring_facts(made->keyring);
    char id[2 * VOLUME_ID_BYTES + 1];
    AUTO_SECRET struct secret *lines = secret_new(256);
    struct span key = secret_span(made->recovery_key);
    char *text;

    if (!lines)
        return -ENOMEM;
    text = (char *)secret_bytes(lines);
    text_hex(facts.volume_id, VOLUME_ID_BYTES, id);
    TRY(text_format(text, secret_span(lines).size, "Volume id: %s\nRecovery key: %.*s\n", id,
                    (int)key.size, key.data));
    TRY(fd_write_all(STDOUT_FILENO, span_of_text(text)));
    /* Terminals and pipes cannot be synced. */
    return fsync(STDOUT_FILENO) && errno != EINVAL ? -errno : 0;
}

static int create(struct share *share, enum suite suite, struct fault *fault)
{
    const char *name = share_volume_name(share);
    SCOPED(new_volume_clear) struct new_volume made = {0};
    AUTO_SECRET struct secret *passphrase = NULL;
    int result;

    TRY(volume_check_absent(share->client, name, fault));
    TRY(passphrase_read(share->passphrase, true, &passphrase, fault));
    TRY(keyring_create(suite, nfs_client_principal(share->client), passphrase, &made, fault));
    secret_free(TAKE(passphrase));

    /* Printed first, so that whatever fails, no volume exists whose recovery key nobody has. */
    result = print_keys(&made);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot print the recovery key: %s; no volume was created, so check where "
                    "standard output leads and try again",
                    strerror(-result));
    TRY(volume_create(share->client, name, &made, fault));
    if (isatty(STDOUT_FILENO))
        printf("\nThe volume is ready. Keep the recovery key somewhere safe: it is not shown "
               "again,\nand it is the only way in if you forget the passphrase.\n");
    return 0;
}

int command_init(int argc, char **argv, struct fault *fault)
{
    SCOPED(share_clear) struct share share = {0};
    struct mount_options options = {.nfs = &share.nfs, .port_only = true};
    const char *suite_text = suite_name(SUITE_AES256);
    enum suite suite;
    const struct option_spec specs[] = {
        SHARE_OPTIONS(&share),
        {"suite", .value = "NAME", .text = &suite_text, .help = "aes256 (the default) or aes128"},
        {"options", 'o', "port=N", "the NFS port (the profile's, or 2049)",
         .parse = mount_options_parse, .context = &options},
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
    TRY(share_parse(&share, true, fault));
    TRY(share_connect(&share, fault));
    return create(&share, suite, fault);
}

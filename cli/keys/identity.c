/* rtnfs identity: a person's own key pair. */
#include "client-module/credential/identity.h"

#include "cli/command.h"
#include "cli/credential/source.h"
#include "cli/keys/secret_file.h"
#include "cli/options.h"
#include "cli/output.h"
#include "client-module/share/share.h"
#include "keymgmt/primitive.h"

#include <stdio.h>

static int print_public_keys(json_t *keys, bool as_json)
{
    AUTO(json_decref) json_t *all = json_pack("{sO}", "public_keys", keys);

    if (!all)
        return -ENOMEM;
    if (as_json)
        output_print_json(all);
    for (size_t i = 0; !as_json && i < json_array_size(keys); i++)
        puts(json_string_value(json_array_get(keys, i)));
    return 0;
}

static int command_new(int argc, char **argv, struct fault *fault)
{
    bool as_json = false;
    const struct option_spec specs[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "identity new",
        .arguments = "FILE",
        .summary = "Writes a new private key to FILE, in age's format, and prints its public key.",
        .options = specs,
        .details = "Send the public key to an admin of the volume, and keep FILE to yourself.",
    };
    AUTO_SECRET struct secret *text = NULL;
    char recipient[RECIPIENT_TEXT_BYTES];
    const char *path;

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(share_guard_process(fault));
    TRY(identity_generate(&text, recipient));
    TRY(secret_file_create(path, text, fault));
    AUTO(json_decref) json_t *list = json_pack("[s]", recipient);
    return print_public_keys(list, as_json);
}

static int command_show(int argc, char **argv, struct fault *fault)
{
    bool as_json = false;
    const struct option_spec specs[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "identity show",
        .arguments = "FILE",
        .summary = "Prints the public key of each private key in FILE.",
        .options = specs,
    };
    AUTO(json_decref) json_t *list = json_array();
    struct credential_source source = {0};
    AUTO_CREDENTIAL struct credential identities = {0};

    TRY(options_parse(&usage, argc, argv, &source.identity, fault));
    TRY(share_guard_process(fault));
    TRY(credential_read(source, false, &identities, fault));
    for (size_t at = 0; at < secret_span(identities.keys).size; at += KEY_BYTES) {
        char recipient[RECIPIENT_TEXT_BYTES];

        if (identity_recipient(span_of(secret_bytes(identities.keys) + at, KEY_BYTES), recipient) <
            0)
            return FAIL(fault, FAULT_OTHER, "out of memory; free some and try again");
        if (json_array_append_new(list, json_string(recipient)))
            return -ENOMEM;
    }
    return print_public_keys(list, as_json);
}

int command_identity(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"new", "make a key pair, and print its public key", command_new},
        {"show", "print the public key again", command_show},
        {0},
    };

    return options_dispatch("rtnfs identity", commands, argc, argv, fault);
}

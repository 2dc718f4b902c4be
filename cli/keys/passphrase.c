/* rtnfs passphrase: a strong passphrase, for those who keep theirs in a file. */
#include "cli/command.h"
#include "cli/credential/strength.h"
#include "cli/keys/secret_file.h"
#include "cli/options.h"
#include "client-module/share/share.h"

#include <string.h>

static int command_new(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        .command = "passphrase new",
        .arguments = "FILE",
        .summary = "Writes a strong random passphrase to FILE, which only you can read.",
        .details = "Give FILE to --passfile or --new-passfile, and keep a copy somewhere safe.",
    };
    AUTO_SECRET struct secret *passphrase = NULL;
    AUTO_SECRET struct secret *line = NULL;
    const char *path;
    struct span text;

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(share_guard_process(fault));
    TRY(strength_generate(&passphrase));
    text = secret_span(passphrase);
    line = secret_new(text.size + 1);
    if (!line)
        return -ENOMEM;
    memcpy(secret_bytes(line), text.data, text.size);
    secret_bytes(line)[text.size] = '\n';
    return secret_file_create(path, line, fault);
}

int command_passphrase(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"new", "write a strong passphrase to a private file", command_new},
        {0},
    };

    return options_dispatch("rtnfs passphrase", commands, argc, argv, fault);
}

/* rtnfs ledger, and its subcommands on the published ledger. */
#include "cli/command.h"
#include "cli/ledger/commands.h"
#include "cli/ledger/opening.h"
#include "client-module/published/authors.h"
#include "client-module/published/head.h"
#include "tools/ledger/acceptance.h"

#include <inttypes.h>
#include <stdio.h>

/* arguments has room for what the usage names, of which SHARE comes first. */
static int open_volume(struct session *session, struct usage usage, int argc, char **argv,
                       const char **arguments, bool *as_json, struct fault *fault)
{
    const struct option_spec specs[] = {
        SESSION_OPTIONS(*session),
        OPTION_JSON(as_json),
        {0},
    };

    usage.options = specs;
    TRY(options_parse(&usage, argc, argv, arguments, fault));
    return session_open(session, arguments[0], fault);
}

static int command_head(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "ledger head", "SHARE",
        .summary = "Prints a token for the volume as it is now. With --head TOKEN, any command "
                   "refuses a volume that is older, or from another history.",
        .details = "It first publishes what this machine has written. The token is no secret."};
    SCOPED(session_clear) struct session session = SESSION_START(session);
    char text[HEAD_TEXT_BYTES];
    struct ledger_head latest;
    const char *share;
    bool as_json = false;

    TRY(open_volume(&session, usage, argc, argv, &share, &as_json, fault));
    TRY(share_take_head(&session.share, &latest, fault));
    const struct volume_head head = head_of(session.record.summary.volume_id, latest);

    TRY(head_format(&head, text));
    if (as_json)
        return ledger_print_json(json_pack("{ss}", "head", text));
    puts(text);
    return 0;
}

static int print_count(const char *title, uint64_t count, bool as_json)
{
    if (as_json)
        return ledger_print_json(json_pack("{sI}", "objects", (json_int_t)count));
    printf("%s: %" PRIu64 "\n", title, count);
    return 0;
}

static int command_publish(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "ledger publish", "SHARE",
        .summary = "Publishes all that this machine has seen of the volume, whoever wrote it.",
        .details = "Mounts publish their own writes. This is for those of an older release, or of\n"
                   "a mount with -o noledger. 'rtnfs verify' does it too."};
    SCOPED(session_clear) struct session session = SESSION_START(session);
    const char *share;
    bool as_json = false;
    uint64_t count = 0;

    TRY(open_volume(&session, usage, argc, argv, &share, &as_json, fault));
    const int may_not = acceptance_publish_all(session.share.published, &count, fault);

    TRY(may_not);
    if (may_not)
        return FAIL(fault, FAULT_DENIED,
                    "your role may not write, and so may not publish; give what this machine has "
                    "seen to someone who may, with 'rtnfs ledger export'");
    return print_count("Objects published", count, as_json);
}

static int command_void(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "ledger void", "SHARE NAME",
        .summary =
            "Takes all that the user of the key slot NAME has published out of the published "
            "ledger. For admins.",
        .details = "Run 'rtnfs verify' afterwards, which publishes those objects as they are."};
    SCOPED(session_clear) struct session session = SESSION_START(session);
    const char *arguments[2];
    bool as_json = false;
    uint64_t count = 0;
    uint32_t author;

    TRY(open_volume(&session, usage, argc, argv, arguments, &as_json, fault));
    TRY(revision_require_admin(session.keyring, fault));
    if (author_by_name(session.keyring, arguments[1], &author) < 0)
        return FAIL(fault, FAULT_USAGE,
                    "the volume has had no key slot '%.300s'; give the name that the alarm shows",
                    arguments[1]);
    TRY(acceptance_void(session.share.published, author, &count, fault));
    return print_count("Entries voided", count, as_json);
}

int command_ledger(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"head", "print a token by which others refuse an older volume", command_head},
        {"accept", "go on from a volume that was restored from a backup", command_ledger_accept},
        {"publish", "publish all that this machine has seen", command_publish},
        {"void", "withdraw what one person has published", command_void},
        {"export", "write what this machine has seen to a file", command_ledger_export},
        {"import", "add what another machine has seen", command_ledger_import},
        {0},
    };

    return options_dispatch("rtnfs ledger", commands, argc, argv, fault);
}

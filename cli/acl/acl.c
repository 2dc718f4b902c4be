/* rtnfs acl: who owns, reads and writes each block of a file. */
#include "cli/acl/print.h"
#include "cli/acl/sealed.h"
#include "cli/acl/words.h"
#include "cli/command.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/task_ask.h"
#include "client-module/daemon/relay.h"
#include "client-module/store/store.h"
#include "common/text.h"
#include "policy/json.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>

#define RANGE_HELP                                                                                 \
    "A range includes both ends. Without one, the whole file is meant, however it grows."
#define WHO_HELP "WHO is a user or @GROUP. RIGHT is read, or write, which includes read."

enum takes {
    TAKES_RANGE = 1,
    TAKES_UNTIL = 2,
    TAKES_JSON = 4,
    TAKES_MANY = 8, /* any number of arguments after PATH */
    TAKES_SEALED = 16,
};

/* One run of a subcommand. */
struct acl_command {
    const char **arguments; /* PATH first */
    size_t more;            /* with TAKES_MANY, how many follow it */
    bool as_json;
    bool seals;
    bool only_looks;
    json_t *request;

    struct mount_entry mount;
    bool is_held;
    int held; /* keeps the mount from forgetting the file */
    struct file_identity file;
    uint64_t blocks;
    mode_t mode;
    json_t *reply;
};

static void acl_command_clear(struct acl_command *command)
{
    if (command->is_held)
        close(command->held);
    free(command->arguments);
    json_decref(command->request);
    json_decref(command->reply);
}

static int add_range(json_t *request, const char *blocks, const char *bytes, struct fault *fault)
{
    struct block_range range;

    if (blocks && bytes)
        return FAIL(fault, FAULT_USAGE, "both --blocks and --bytes are given; choose one");
    if (!blocks && !bytes)
        return 0;
    TRY(blocks ? words_blocks(blocks, &range, fault) : words_bytes(bytes, &range, fault));
    json_t *pair = json_pack("[II]", (json_int_t)range.first, (json_int_t)range.last);
    return json_object_set_new(request, "blocks", pair) ? -ENOMEM : 0;
}

static int add_until(json_t *request, const char *text, struct fault *fault)
{
    int64_t until;

    if (!text)
        return 0;
    TRY(words_time(text, time(NULL), &until, fault));
    return json_object_set_new(request, "until", json_integer(until)) ? -ENOMEM : 0;
}

static int parse(struct acl_command *command, struct usage usage, unsigned takes, int argc,
                 char **argv, struct fault *fault)
{
    const char *blocks = NULL;
    const char *bytes = NULL;
    const char *until = NULL;
    struct option_spec specs[5] = {0};
    struct option_spec *next = specs;

    if (takes & TAKES_RANGE) {
        *next++ = (struct option_spec){"blocks", 0, "A-B", "these 4 KiB blocks, counted from 0",
                                       .text = &blocks};
        *next++ = (struct option_spec){"bytes", 0, "A-B", "these bytes, which must be whole blocks",
                                       .text = &bytes};
        usage.details = strstr(usage.arguments, "WHO") ? RANGE_HELP "\n" WHO_HELP : RANGE_HELP;
    }
    if (takes & TAKES_UNTIL)
        *next++ = (struct option_spec){
            "until", 0, "TIME", "when the entries expire: 2031-05-30T17:00+02:00, or 90m, 3d",
            .text = &until};
    if (takes & TAKES_SEALED)
        *next++ = (struct option_spec){
            "sealed", .help = "also encrypt the blocks to your slots and those of the users named",
            .flag = &command->seals};
    command->only_looks = takes & TAKES_JSON;
    if (takes & TAKES_JSON)
        *next++ = OPTION_JSON(&command->as_json);
    usage.options = specs;
    usage.more = takes & TAKES_MANY ? &command->more : NULL;
    command->arguments = calloc(argc + 2, sizeof *command->arguments);
    command->request = json_pack("{ss}", "op", argv[0]);
    if (!command->arguments || !command->request)
        return -ENOMEM;
    TRY(options_parse(&usage, argc, argv, command->arguments, fault));
    TRY(add_range(command->request, blocks, bytes, fault));
    return add_until(command->request, until, fault);
}

static int decode_identity(struct span value, struct acl_command *command)
{
    struct reader in = reader_of(value);
    struct file_identity *file = &command->file;

    TRY(reader_copy(&in, file->volume_id, VOLUME_ID_BYTES));
    TRY(reader_copy(&in, file->object_id, OBJECT_ID_BYTES));
    TRY(reader_u64(&in, &command->blocks));
    return text_format(file->principal, sizeof file->principal, "%.*s", (int)in.rest.size,
                       (const char *)in.rest.data);
}

static int fail_to_reach(const char *path, struct fault *fault)
{
    return FAIL(fault, errno == EACCES ? FAULT_DENIED : FAULT_OTHER,
                "cannot reach '%.500s': %s; check the path", path, strerror(errno));
}

static int identify(struct acl_command *command, struct fault *fault)
{
    const char *path = command->arguments[0];
    uint8_t value[IDENTITY_BYTES_MAX + sizeof command->blocks];
    struct stat status;

    command->held = open(path, O_PATH | O_CLOEXEC);
    command->is_held = command->held >= 0;
    if (!command->is_held || fstat(command->held, &status))
        return fail_to_reach(path, fault);
    TRY(mount_table_find_holder(path, status.st_dev, &command->mount, fault));
    if (!S_ISREG(status.st_mode))
        return FAIL(fault, FAULT_OTHER, "'%.500s' is %s; only regular files take rules", path,
                    S_ISDIR(status.st_mode) ? "a directory" : "a special file");
    command->mode = status.st_mode;
    ssize_t size = getxattr(path, STORE_IDENTITY_XATTR, value, sizeof value);
    if (size < 0 && (errno == ENODATA || errno == ENOTSUP))
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' is on a plain mount; only files in an encrypted volume take rules",
                    path);
    return size < 0 ? fail_to_reach(path, fault) : decode_identity(span_of(value, size), command);
}

/* Rules are for single blocks, so a file that has any is stored plain. */
static int expand(const struct acl_command *command, struct fault *fault)
{
    AUTO(json_decref) json_t *reply = NULL;
    AUTO(json_decref)
    json_t *task = json_pack("{sssO}", "task", "expand", "object",
                             json_object_get(json_object_get(command->request, "file"), "object"));
    struct fault cause = {0};

    if (task_ask(&command->mount, task, &reply, &cause) == 0)
        return 0;
    return FAIL(fault, cause.kind ?: FAULT_OTHER,
                "the rules are stored, but may refuse too much until the command is run again, "
                "since the file could not be decompressed: %s",
                cause.text);
}

static int ask(struct acl_command *command, struct fault *fault)
{
    TRY(identify(command, fault));
    if (json_object_set_new(command->request, "file", json_of_identity(&command->file)) ||
        json_object_set_new(command->request, "length", json_integer((json_int_t)command->blocks)))
        return -ENOMEM;
    if (command->only_looks)
        return relay_ask(&command->mount, command->request, &command->reply, fault);
    const int result =
        acl_change(&command->mount, command->request, command->seals, &command->reply, fault);
    char held[sizeof "/proc/self/fd/" + 10];

    /* A mount that has a lease on the file would not ask the server before it opens it. */
    (void)snprintf(held, sizeof held, "/proc/self/fd/%d", command->held);
    if (getxattr(held, STORE_RECALL_XATTR, NULL, 0) < 0 && result == 0)
        return FAIL(fault, FAULT_OTHER,
                    "the rules are stored, but mounts that have read '%.500s' could not be told: "
                    "%s; run the command again",
                    command->arguments[0], strerror(errno));
    return result ?: expand(command, fault);
}

static int ask_with_entries(struct acl_command *command, const char *default_right,
                            struct fault *fault)
{
    json_t *entries = json_array();

    if (json_object_set_new(command->request, "entries", entries))
        return -ENOMEM;
    if (default_right && !command->more)
        return FAIL(fault, FAULT_USAGE, "missing argument; name a user or a @group after PATH");
    for (size_t i = 1; i <= command->more; i++)
        TRY(words_entry(command->arguments[i], default_right, entries, fault));
    return ask(command, fault);
}

static int ask_about_someone(struct acl_command *command, struct fault *fault)
{
    if (json_object_set_new(command->request, "who", json_string(command->arguments[1])))
        return FAIL(fault, FAULT_USAGE, "the name is not UTF-8 text; check it");
    return ask(command, fault);
}

static int acl_set(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "acl set", "PATH [WHO:RIGHT...]",
        .summary =
            "Replaces the ACL of blocks that you own. With no entries, only you have access."};
    SCOPED(acl_command_clear) struct acl_command command = {0};

    TRY(parse(&command, usage, TAKES_RANGE | TAKES_UNTIL | TAKES_MANY | TAKES_SEALED, argc, argv,
              fault));
    if (!command.more && json_object_get(command.request, "until"))
        return FAIL(fault, FAULT_USAGE, "--until ends entries, and there are none; leave it out");
    return ask_with_entries(&command, NULL, fault);
}

static int acl_grant(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {"acl grant", "PATH WHO[:RIGHT]...",
                                .summary =
                                    "Adds to the ACL of blocks that you own, which then no "
                                    "longer follow the mode bits.\nThe default right is read."};
    SCOPED(acl_command_clear) struct acl_command command = {0};

    TRY(parse(&command, usage, TAKES_RANGE | TAKES_UNTIL | TAKES_MANY, argc, argv, fault));
    return ask_with_entries(&command, "read", fault);
}

static int acl_revoke(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "acl revoke", "PATH WHO[:RIGHT]...",
        .summary = "Takes entries out of the ACL of blocks that you own. "
                   "WHO:write leaves them read.\nIt acts at once, so it refuses --until. It fails "
                   "if WHO keeps the right in another way."};
    SCOPED(acl_command_clear) struct acl_command command = {0};

    TRY(parse(&command, usage, TAKES_RANGE | TAKES_UNTIL | TAKES_MANY, argc, argv, fault));
    if (json_object_get(command.request, "until"))
        return FAIL(fault, FAULT_USAGE,
                    "a revocation is at once and for good; to end a right later, grant it again "
                    "with --until");
    TRY(ask_with_entries(&command, "read", fault));
    return acl_require_revoked(json_object_get(command.reply, "items"), command.file.principal,
                               command.mode, fault);
}

static int run_bare(struct usage usage, int argc, char **argv, struct fault *fault)
{
    SCOPED(acl_command_clear) struct acl_command command = {0};

    TRY(parse(&command, usage, TAKES_RANGE, argc, argv, fault));
    return command.arguments[1] ? ask_about_someone(&command, fault) : ask(&command, fault);
}

static int acl_clear(int argc, char **argv, struct fault *fault)
{
    return run_bare(
        (struct usage){"acl clear", "PATH",
                       .summary = "Makes blocks that you own follow the mode bits again."},
        argc, argv, fault);
}

static int acl_give(int argc, char **argv, struct fault *fault)
{
    return run_bare((struct usage){"acl give", "PATH USER",
                                   .summary = "Offers your blocks to a user, who owns them once "
                                              "they accept.\nTo withdraw an offer, name yourself."},
                    argc, argv, fault);
}

static int acl_accept(int argc, char **argv, struct fault *fault)
{
    return run_bare((struct usage){"acl accept", "PATH",
                                   .summary = "Takes over blocks that are on offer to you. Without "
                                              "a range, it takes all of those."},
                    argc, argv, fault);
}

static int print(const struct acl_command *command, const json_t *result,
                 void (*as_text)(const json_t *))
{
    if (!result)
        return -EBADMSG;
    (command->as_json ? output_print_json : as_text)(result);
    return 0;
}

static int acl_show(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {"acl show", "PATH", .summary = "Lists the rules of a file."};
    SCOPED(acl_command_clear) struct acl_command command = {0};

    TRY(parse(&command, usage, TAKES_JSON, argc, argv, fault));
    TRY(ask(&command, fault));
    AUTO(json_decref) json_t *sealed = NULL;

    TRY(acl_list_sealed(&command.mount, command.request, &sealed, fault));
    const bool hidden = json_is_true(json_object_get(sealed, "hidden"));
    AUTO(json_decref)
    json_t *shown = json_pack("{sosssIsOsO}", "file", json_of_identity(&command.file), "owner",
                              command.file.principal, "blocks", (json_int_t)command.blocks, "rules",
                              json_object_get(command.reply, "items"), "sealed",
                              hidden ? json_null() : json_object_get(sealed, "items"));
    return print(&command, shown, acl_print_rules);
}

static int acl_explain(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "acl explain", "PATH WHO",
        .summary = "Says what WHO may do with each block, and which rule decides it."};
    SCOPED(acl_command_clear) struct acl_command command = {0};

    TRY(parse(&command, usage, TAKES_RANGE | TAKES_JSON, argc, argv, fault));
    TRY(ask_about_someone(&command, fault));
    AUTO(json_decref)
    json_t *explained = json_pack("{sOsO}", "who", json_object_get(command.reply, "who"), "ranges",
                                  json_object_get(command.reply, "items"));
    acl_apply_mode(explained, command.file.principal, command.mode);
    return print(&command, explained, acl_print_decisions);
}

int command_acl(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"set", "replace the ACL of some blocks", acl_set},
        {"grant", "add to it", acl_grant},
        {"revoke", "take from it", acl_revoke},
        {"clear", "go back to the mode bits", acl_clear},
        {"show", "list a file's rules", acl_show},
        {"explain", "say what someone may do, and why", acl_explain},
        {"give", "offer blocks to a new owner", acl_give},
        {"accept", "become the owner of offered blocks", acl_accept},
        {0},
    };

    return options_dispatch("rtnfs acl", commands, argc, argv, fault);
}

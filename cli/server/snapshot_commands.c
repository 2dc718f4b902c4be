#include "cli/server/snapshot_commands.h"

#include "cli/server/entry.h"
#include "cli/snapshot/keeper.h"
#include "common/text.h"
#include "server/manage.h"
#include "server/stored_volume.h"

#include <stdio.h>
#include <string.h>

#define YES_OPTION(flag_)                                                                          \
    {                                                                                              \
        "yes", 0, NULL, "do not ask first", .flag = (flag_)                                        \
    }

struct served {
    struct keeper keeper;
    struct folder folder;
    struct given_name volume;
};

static void served_close(struct served *served)
{
    server_close(&served->folder);
}

static int explain(const struct served *served, int result, struct fault *fault)
{
    const struct shown_name name = stored_volume_show(served->volume.text);

    if (result == -ENOTCONN)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "only a running server can work on snapshots; start it, after 'rtnfs server "
                    "remove-user' for anyone who must stay out");
    if (result == -ECONNRESET || result == -ECANCELED || result == -EPIPE)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "Ganesha ended before it had finished; start it, and run this command again");
    if (result == -EXDEV)
        return FAIL(fault, FAULT_OTHER,
                    "%s is a second copy of a volume; name the other, or make this the one in use "
                    "with 'rtnfs server quota'",
                    name.text);
    if (result == -EBUSY)
        return FAIL(
            fault, FAULT_OTHER,
            "volume %s is being rolled back; run that 'rtnfs server snapshot rollback' again "
            "to finish it",
            name.text);
    if (result == -ENOSPC)
        return FAIL(fault, FAULT_OTHER,
                    "the server's disk is full; free some room and run this command again, or give "
                    "a rollback --discard");
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "Ganesha could not do it: %s; see its log, and try again",
                    strerror(-result));
    return 0;
}

static int call(const struct served *served, enum manage_kind kind, const char *argument,
                struct writer *value)
{
    struct manage_request request = {.kind = kind};

    TRY(text_format(request.volume, sizeof request.volume, "%s", served->volume.text));
    TRY(text_format(request.argument, sizeof request.argument, "%s", argument));
    return manage_call(&request, value);
}

static int get(const struct keeper *keeper, const int64_t *after, struct writer *value,
               struct fault *fault)
{
    const struct served *served = (const struct served *)keeper;
    const int result = call(served, after ? MANAGE_SNAPSHOTS : MANAGE_HISTORY,
                            after ? snapshot_spell(*after).text : "", value);

    return result == -EIO ? result : explain(served, result, fault);
}

/* The arguments start with DIR and VOLUME. */
static int begin(const struct usage *usage, int argc, char **argv, const char **arguments,
                 struct served *out, struct fault *fault)
{
    *out = (struct served){{get, "rtnfs server snapshot list"}, .folder = FOLDER_CLOSED};
    TRY(server_begin(usage, argc, argv, arguments, fault));
    TRY(server_open(&out->folder, arguments[0], fault));
    out->volume = stored_volume_parse(arguments[1]);
    AUTO_CLOSE int volume = stored_volume_require(out->volume.text, fault);

    /* Ganesha takes requests in turn, and other commands must not wait for a person. */
    folder_unlock(&out->folder);
    return volume < 0 ? volume : 0;
}

static int command_list(int argc, char **argv, struct fault *fault)
{
    bool as_json = false;
    const struct option_spec options[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {"server snapshot list", "DIR VOLUME",
                                "Lists a volume's snapshots, the oldest first.",
                                .options = options};
    SCOPED(served_close) struct served served;
    const char *arguments[2];

    TRY(begin(&usage, argc, argv, arguments, &served, fault));
    return keeper_print_list(&served.keeper, as_json, fault);
}

static int command_delete(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "server snapshot delete", "DIR VOLUME NAME",
        .summary =
            "Deletes a snapshot, even one that is held. Its room comes back in the background."};
    SCOPED(served_close) struct served served;
    const char *arguments[3];

    TRY(begin(&usage, argc, argv, arguments, &served, fault));
    TRY(keeper_find(&served.keeper, arguments[2], &(struct snapshot){0}, fault));
    return explain(&served, call(&served, MANAGE_DELETE, arguments[2], NULL), fault);
}

static int command_policy(int argc, char **argv, struct fault *fault)
{
    bool as_json = false;
    const struct option_spec options[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {"server snapshot policy", "DIR VOLUME [RULES]",
                                "Shows a volume's schedule, or replaces it at once.", options,
                                .details = SCHEDULE_HELP};
    SCOPED(served_close) struct served served;
    const char *arguments[3] = {0};
    char text[SCHEDULE_TEXT_BYTES];
    struct schedule schedule;

    TRY(begin(&usage, argc, argv, arguments, &served, fault));
    if (arguments[2]) {
        TRY(schedule_parse(arguments[2], &schedule, fault));
        schedule_spell(&schedule, 0, text);
        TRY(explain(&served, call(&served, MANAGE_SCHEDULE, text, NULL), fault));
    }
    return keeper_print_schedule(&served.keeper, as_json, fault);
}

static int command_rollback(int argc, char **argv, struct fault *fault)
{
    bool discards = false;
    bool yes = false;
    const struct option_spec options[] = {
        {"discard", 0, NULL, "for a full disk: delete the present state and all later snapshots",
         .flag = &discards},
        YES_OPTION(&yes),
        {0},
    };
    const struct usage usage = {
        "server snapshot rollback", "DIR VOLUME NAME",
        "Makes a volume what it was in a snapshot, with the key slots of that time.", options,
        .details =
            "It asks first, and takes a snapshot of the present. Afterwards an admin of the\n"
            "volume must run 'rtnfs ledger accept'."};
    SCOPED(served_close) struct served served;
    const char *arguments[3];
    struct snapshot snapshot;
    char warning[256];

    TRY(begin(&usage, argc, argv, arguments, &served, fault));
    TRY(keeper_find(&served.keeper, arguments[2], &snapshot, fault));
    (void)snprintf(warning, sizeof warning, "this takes its files and key slots back to %s%s.",
                   text_of_time(snapshot.time).text,
                   discards ? ", and deletes all that is later for good" : "");
    TRY(yes ? 0 : server_confirm(served.volume.text, warning, fault));
    TRY(explain(&served,
                call(&served, discards ? MANAGE_ROLL_BACK_DISCARDING : MANAGE_ROLL_BACK,
                     snapshot.name, NULL),
                fault));
    printf("Rolled volume %s back to %s. Have everyone unmount it, and an admin run 'rtnfs ledger "
           "accept'.\n",
           stored_volume_show(served.volume.text).text, snapshot.name);
    return 0;
}

static int command_reset(int argc, char **argv, struct fault *fault)
{
    bool yes = false;
    const struct option_spec options[] = {YES_OPTION(&yes), {0}};
    const struct usage usage = {
        "server snapshot reset", "DIR VOLUME",
        "Deletes all of a volume's snapshots, even if they are damaged.", options,
        .details = "It asks first. The live files and the schedule stay as they are."};
    SCOPED(served_close) struct served served;
    const char *arguments[2];

    TRY(begin(&usage, argc, argv, arguments, &served, fault));
    TRY(yes ? 0
            : server_confirm(served.volume.text, "this deletes all its snapshots for good.",
                             fault));
    return explain(&served, call(&served, MANAGE_RESET, "", NULL), fault);
}

int command_server_snapshot(int argc, char **argv, struct fault *fault)
{
    static const struct command commands[] = {
        {"list", "list a volume's snapshots", command_list},
        {"delete", "delete one, even if it is held", command_delete},
        {"rollback", "make the volume what it was in one", command_rollback},
        {"policy", "show the schedule, or replace it at once", command_policy},
        {"reset", "delete them all, even if they are damaged", command_reset},
        {0},
    };

    return options_dispatch("rtnfs server snapshot", commands, argc, argv, fault);
}

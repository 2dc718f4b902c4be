/* rtnfs rekey: re-encrypts what older key epochs protect, through a mount that stays in use. */
#include "cli/acl/print.h"
#include "cli/command.h"
#include "cli/options.h"
#include "cli/output.h"
#include "cli/snapshot/snapshot.h"
#include "cli/task_ask.h"
#include "client-module/daemon/relay.h"
#include "common/text.h"

#include <stdio.h>
#include <string.h>

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

static json_int_t number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static int compare_leftovers(const json_t *a, const json_t *b)
{
    int order = strcmp(text_at(a, "owner"), text_at(b, "owner"));

    if (order == 0)
        order = strcmp(text_at(a, "path"), text_at(b, "path"));
    if (order == 0)
        order = acl_compare_blocks(a, b);
    /* A directory can be left for two causes, which different threads report. */
    return order ? order : strcmp(text_at(b, "cause"), text_at(a, "cause"));
}

static void print_leftover(const json_t *item)
{
    const char *cause = text_at(item, "cause");

    printf("  %s: ", text_at(item, "path"));
    if (json_object_get(item, "first")) {
        acl_print_blocks(item);
        fputs(": ", stdout);
    }
    if (strcmp(cause, "denied") == 0)
        puts("not yours to write");
    else if (strcmp(cause, "sealed") == 0)
        puts("sealed to others");
    else if (strcmp(cause, "unlisted") == 0)
        puts("not yours to look into");
    else
        puts(text_at(item, "error"));
}

static void print_report(const json_t *report)
{
    const json_t *left = json_object_get(report, "left");
    const json_int_t min_epoch = number_at(report, "min_epoch");
    const json_int_t epoch = number_at(report, "epoch");
    const char *owner = NULL;

    printf("converted %lld of %lld objects, %s\n", number_at(report, "converted"),
           number_at(report, "seen"), text_of_size(number_at(report, "bytes")).text);
    for (size_t i = 0; i < json_array_size(left); i++) {
        const json_t *item = json_array_get(left, i);

        if (!owner || strcmp(owner, text_at(item, "owner")) != 0) {
            owner = text_at(item, "owner");
            printf("left for %s:\n", *owner ? owner : "an unknown owner");
        }
        print_leftover(item);
    }
    if (min_epoch >= epoch)
        printf("everything is under epoch %lld%s\n", min_epoch,
               min_epoch > 1 ? ", and the older ones are retired" : "");
    else if (json_is_true(json_object_get(report, "needs_admin")))
        puts("the older epochs are retired when an admin runs this last");
    if (snapshot_tell_of_old(stdout, report) && min_epoch < epoch)
        puts("the older epochs are retired when an admin runs this after that");
}

static bool has_cause(const json_t *left, const char *cause)
{
    for (size_t i = 0; i < json_array_size(left); i++)
        if (strcmp(text_at(json_array_get(left, i), "cause"), cause) == 0)
            return true;
    return false;
}

static bool has_damage(const json_t *left)
{
    for (size_t i = 0; i < json_array_size(left); i++)
        if (json_is_true(json_object_get(json_array_get(left, i), "damaged")))
            return true;
    return false;
}

static void keep_only_failures(json_t *left)
{
    for (size_t i = json_array_size(left); i-- > 0;)
        if (strcmp(text_at(json_array_get(left, i), "cause"), "failed") != 0)
            json_array_remove(left, i);
}

static int judge(const json_t *report, struct fault *fault)
{
    const json_t *left = json_object_get(report, "left");

    if (has_damage(left))
        return FAIL(fault, FAULT_INTEGRITY,
                    "some objects could not be converted; run 'rtnfs verify', and then this again");
    if (has_cause(left, "failed"))
        return FAIL(fault, FAULT_OTHER,
                    "some objects could not be converted, and may be sound; see the server's log, "
                    "and run this again");
    if (json_array_size(left))
        return FAIL(fault, FAULT_DENIED,
                    "old keys may still open what is listed; have its owners run 'rtnfs rekey'");
    if (number_at(report, "min_epoch") < number_at(report, "epoch") &&
        !json_is_true(json_object_get(report, "needs_admin")) &&
        !json_array_size(json_object_get(report, "snapshots")))
        return FAIL(fault, FAULT_OTHER,
                    "the server still finds a header under an old epoch; run this again, or run "
                    "'rtnfs verify' to look for an object that has lost its name");
    return 0;
}

int command_rekey(int argc, char **argv, struct fault *fault)
{
    AUTO(json_decref) json_t *request = json_pack("{ss}", "task", "rekey");
    AUTO(json_decref) json_t *reply = NULL;
    struct mount_entry mount;
    const char *path;
    bool as_json = false;
    const struct option_spec specs[] = {
        OPTION_JSON(&as_json),
        {0},
    };
    const struct usage usage = {
        .command = "rekey",
        .arguments = "MNT",
        .summary = "Re-encrypts the data that a removed key could still read, while the volume is "
                   "in use.",
        .options = specs,
        .details = "It converts what you may write, and lists the rest by owner. Stop it at any "
                   "time, and run it\nagain to go on. On an admin's mount it then retires the "
                   "epochs that nothing uses.",
    };

    TRY(options_parse(&usage, argc, argv, &path, fault));
    TRY(mount_table_find_own(path, &mount, fault));
    TRY(task_ask(&mount, request, &reply, fault));
    json_t *left = json_object_get(reply, "items");

    /* The server has looked where the caller could not. */
    if (number_at(reply, "min_epoch") >= number_at(reply, "epoch"))
        keep_only_failures(left);
    TRY(output_sort(left, compare_leftovers));
    if (json_object_set(reply, "left", left) ||
        json_object_update(reply, json_object_get(reply, "done")))
        return -ENOMEM;
    json_object_del(reply, "items");
    json_object_del(reply, "done");
    (as_json ? output_print_json : print_report)(reply);
    return judge(reply, fault);
}

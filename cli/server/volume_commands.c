#include "cli/server/volume_commands.h"

#include "cli/output.h"
#include "cli/server/entry.h"
#include "common/log.h"
#include "common/text.h"
#include "server/removal.h"
#include "server/stored_volume.h"
#include "server/users.h"
#include "server/volumes.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

/* NULL for a system account, or someone who has never been a user here. */
static const char *owner_of(const struct volume_usage *volume, const struct user_table *users)
{
    const struct user_table_row *row = user_table_find_id(users, volume->owner);

    return row && row->user.uid == volume->owner ? row->user.principal : NULL;
}

static json_t *json_of_volume(const struct volume_usage *volume, const struct user_table *users)
{
    const struct shown_name shown = stored_volume_show(volume->name);
    char id[2 * VOLUME_ID_BYTES + 1];
    char hex[2 * sizeof volume->name];

    text_hex(volume->id, VOLUME_ID_BYTES, id);
    text_hex(volume->name, strlen(volume->name), hex);
    return json_pack(
        "{ss sI sI so sb sI sI ss? ss? sI ss*}", "name", shown.text, "bytes",
        (json_int_t)volume->used.bytes, "files", (json_int_t)volume->used.files, "quota",
        volume->quota == QUOTA_NONE ? json_null() : json_integer(volume->quota), "quota_is_default",
        !volume->has_own_quota, "nameless_bytes", (json_int_t)volume->nameless_bytes,
        "snapshot_bytes", (json_int_t)volume->snapshot_bytes, "volume_id",
        bytes_are_zero(volume->id, VOLUME_ID_BYTES) ? NULL : id, "owner", owner_of(volume, users),
        "owner_uid", (json_int_t)volume->owner, "name_hex",
        strcmp(shown.text, volume->name) != 0 ? hex : NULL);
}

static int print_json(const struct volume_list *volumes, const struct user_table *users,
                      struct fault *fault)
{
    AUTO(json_decref) json_t *report = json_pack("{s[]}", "volumes");

    for (size_t i = 0; report && i < volumes->count; i++)
        if (json_array_append_new(json_object_get(report, "volumes"),
                                  json_of_volume(&volumes->items[i], users)))
            json_decref(TAKE(report));
    if (!report)
        return FAIL(fault, FAULT_OTHER, "out of memory");
    output_print_json(report);
    return 0;
}

static void print_table(const struct volume_list *volumes, const struct user_table *users)
{
    const struct volume_usage *end = volumes->items + volumes->count;
    int width = sizeof "VOLUME" - 1;

    for (const struct volume_usage *each = volumes->items; each < end; each++)
        width = MAX(width, (int)strlen(stored_volume_show(each->name).text));
    printf("%-*s  %15s  %10s  %15s  %15s  OWNER\n", width, "VOLUME", "BYTES", "FILES", "SNAPSHOTS",
           "QUOTA");
    for (const struct volume_usage *each = volumes->items; each < end; each++) {
        char quota[QUOTA_TEXT_BYTES];
        char uid[16];

        quota_spell(each->quota, quota);
        (void)snprintf(uid, sizeof uid, "%u", each->owner);
        printf("%-*s  %15" PRId64 "  %10" PRId64 "  %15" PRId64 "  %15s  %s\n", width,
               stored_volume_show(each->name).text, each->used.bytes, each->used.files,
               each->snapshot_bytes, quota, owner_of(each, users) ?: uid);
    }
}

int command_volumes(int argc, char **argv, struct fault *fault)
{
    bool json = false;
    bool recount = false;
    const struct option_spec options[] = {
        OPTION_JSON(&json),
        {"recount", 0, NULL, "count each volume again, while its writers wait", .flag = &recount},
        {0},
    };
    const struct usage usage = {
        "server volumes", "DIR", "Lists the volumes, with what each uses and its quota.", options,
        .details = "The server keeps count, so --recount is needed only after files in a volume\n"
                   "were changed on the server by hand."};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    SCOPED(volume_list_clear) struct volume_list volumes = {0};
    SCOPED(user_table_clear) struct user_table users = {0};
    const char *path;

    TRY(server_begin(&usage, argc, argv, &path, fault));
    TRY(server_open(&folder, path, fault));
    TRY(users_read(&users, fault));
    TRY(volumes_read(&folder, recount, &volumes, fault));
    if (removal_is_unfinished(NULL))
        log_warning("a removal was interrupted, and its files still take room; run that 'rtnfs "
                    "server remove-volume' again");
    if (json)
        return print_json(&volumes, &users, fault);
    print_table(&volumes, &users);
    return 0;
}

int command_quota(int argc, char **argv, struct fault *fault)
{
    const struct usage usage = {
        "server quota", "DIR VOLUME SIZE",
        "Sets how much a volume may hold, whether or not the server is running.",
        .details = "SIZE is such as 500M, 20G or 2T; none for no limit; or default for the quota\n"
                   "in DIR/server.conf. Each file also counts for 4K. A volume that holds more\n"
                   "keeps it, and can only shrink."};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    const char *arguments[3];
    int64_t quota;

    TRY(server_begin(&usage, argc, argv, arguments, fault));
    const bool is_default = strcasecmp(arguments[2], "default") == 0;

    if (!is_default && quota_parse(arguments[2], &quota) < 0)
        return FAIL(fault, FAULT_USAGE, "a quota cannot be '%s'; give default, or " QUOTA_EXPECTED,
                    stored_volume_show(arguments[2]).text);
    TRY(server_open(&folder, arguments[0], fault));
    return volumes_set_quota(stored_volume_parse(arguments[1]).text, is_default ? NULL : &quota,
                             fault);
}

/* While a descriptor is open, no other directory gets its inode. */
static bool is_still_named(int volume, const char *name)
{
    AUTO_CLOSE int now = stored_volume_open(name);
    struct stat first, second;

    return fstat(volume, &first) == 0 && fstat(now, &second) == 0 && first.st_ino == second.st_ino;
}

/* Other commands must not have to wait for a person. */
static int confirm(const struct folder *folder, int volume, const char *name, struct fault *fault)
{
    folder_unlock(folder);
    TRY(server_confirm(name, "this deletes it and all that it holds, for good.", fault));
    TRY(folder_lock(folder, fault));
    if (!is_still_named(volume, name))
        return FAIL(fault, FAULT_OTHER,
                    "the volume has gone meanwhile, so nothing was removed; see 'rtnfs server "
                    "volumes'");
    return 0;
}

static int begin_removal(const struct folder *folder, const char *name, bool yes,
                         struct fault *fault)
{
    AUTO_CLOSE int volume = stored_volume_require(name, fault);

    TRY(volume);
    if (!yes)
        TRY(confirm(folder, volume, name, fault));
    return removal_begin(name, fault);
}

int command_remove_volume(int argc, char **argv, struct fault *fault)
{
    bool yes = false;
    const struct option_spec options[] = {
        {"yes", 0, NULL, "do not ask first", .flag = &yes},
        {0},
    };
    const struct usage usage = {
        "server remove-volume", "DIR VOLUME",
        "Deletes a volume and all its files for good, even while it is mounted.", options,
        .details = "It asks first. If it is interrupted, run it again to finish."};
    SCOPED(server_close) struct folder folder = FOLDER_CLOSED;
    const char *arguments[2];

    TRY(server_begin(&usage, argc, argv, arguments, fault));
    TRY(server_open(&folder, arguments[0], fault));
    const struct given_name given = stored_volume_parse(arguments[1]);
    const char *name = given.text;
    const bool resumes = removal_is_unfinished(name);

    if (!resumes)
        TRY(begin_removal(&folder, name, yes, fault));
    TRY(removal_finish(fault));
    AUTO_CLOSE int successor = resumes ? stored_volume_open(name) : -1;

    if (successor >= 0)
        return FAIL(fault, FAULT_OTHER,
                    "an interrupted removal of %s is now finished, but a newer volume has that "
                    "name and was left as it is; to remove that too, run this command again",
                    stored_volume_show(name).text);
    printf("Removed volume %s.\n", stored_volume_show(name).text);
    return 0;
}

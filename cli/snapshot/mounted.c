#include "cli/snapshot/mounted.h"

#include "cli/task_ask.h"
#include "client-module/daemon/control.h"
#include "client-module/daemon/unmount.h"
#include "common/text.h"

#include <string.h>

/* With no digits it gets the value, and otherwise sets it. */
static int ask(const struct mounted *mounted, const char *key, const char *digits,
               struct writer *value, struct fault *fault)
{
    AUTO(json_decref)
    json_t *request = json_pack("{ssssss*}", "task", "snapshots", "key", key, "value", digits);
    AUTO(json_decref) json_t *reply = NULL;

    TRY(task_ask(&mounted->mount, request, &reply, fault));
    TRY((int)json_integer_value(json_object_get(reply, "result")));
    const char *answer = json_string_value(json_object_get(reply, "value")) ?: "";
    uint8_t *bytes = value ? writer_claim(value, strlen(answer) / 2) : NULL;

    return !value ? 0 : bytes ? text_unhex(answer, bytes, strlen(answer) / 2) : -EBADMSG;
}

int mounted_explain(const char *doing, int result, struct fault *fault)
{
    if (result == 0 || fault->kind != FAULT_NONE)
        return result;
    if (result == -EROFS)
        return FAIL(
            fault, FAULT_DENIED,
            "cannot %s, since the server takes no writes; have its administrator see its log",
            doing);
    return FAIL(fault, result == -EACCES ? FAULT_DENIED : FAULT_OTHER,
                "cannot %s: %s; see 'rtnfs status', and the server's log", doing,
                strerror(-result));
}

static int get(const struct keeper *keeper, const int64_t *after, struct writer *value,
               struct fault *fault)
{
    char key[sizeof KEY_SNAPSHOTS + SNAPSHOT_DIGITS] = KEY_HISTORY;

    if (after)
        TRY(text_format(key, sizeof key, KEY_SNAPSHOTS "%s", snapshot_spell(*after).text));
    const int result = ask((const struct mounted *)keeper, key, NULL, value, fault);

    return result == -EIO ? result : mounted_explain("ask about snapshots", result, fault);
}

struct mounted mounted_of(const struct mount_entry *mount)
{
    return (struct mounted){{get, "rtnfs snapshot list"}, *mount};
}

int mounted_find(const char *path, struct mounted *out, struct fault *fault)
{
    struct mount_entry mount;

    TRY(mount_table_find_own(path, &mount, fault));
    *out = mounted_of(&mount);
    return 0;
}

int mounted_set(const struct mounted *mounted, const char *key, struct span value,
                struct fault *fault)
{
    AUTO_FREE char *digits = malloc(2 * value.size + 1);

    if (!digits)
        return -ENOMEM;
    text_hex(value.data, value.size, digits);
    return ask(mounted, key, digits, NULL, fault);
}

static int explain_take(const struct mounted *mounted, const struct snapshot_order *order,
                        int result, struct fault *fault)
{
    SCOPED(snapshot_list_clear) struct snapshot_list list = {0};

    if (result == -EEXIST)
        return FAIL(fault, FAULT_OTHER,
                    "the volume has a snapshot '%s' already; choose another name", order->name);
    if (result == -EMLINK && order->kind == SNAPSHOT_MANUAL)
        return FAIL(
            fault, FAULT_DENIED,
            "the volume has reached the limit of %d snapshots beside its scheduled ones, so "
            "'%s' was not taken; delete some, or wait for them to end",
            SNAPSHOTS_MANUAL_MAX, order->name);
    if (result == -EMLINK)
        return FAIL(
            fault, FAULT_DENIED,
            "you have reached the limit of %d temporary snapshots; wait for the commands "
            "that use them, or see 'rtnfs snapshot list' and delete those that are left over",
            SNAPSHOTS_TEMPORARY_MAX);
    if (result == -EACCES)
        return FAIL(
            fault, FAULT_DENIED,
            "only a member or an editor may take a snapshot; ask one, or an admin for that role");
    if (result == -EIO)
        TRY(keeper_list(&mounted->keeper, &list, fault));
    return mounted_explain("take a snapshot", result, fault);
}

int mounted_take(const struct mounted *mounted, const struct snapshot_order *order,
                 struct fault *fault)
{
    uint8_t bytes[SNAPSHOT_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);

    TRY(unmount_sync(&mounted->mount, fault));
    snapshot_order_encode(&value, order);
    return explain_take(mounted, order, mounted_set(mounted, KEY_TAKE, writer_span(&value), fault),
                        fault);
}

int mounted_delete(const struct mounted *mounted, const char *name, struct fault *fault)
{
    struct snapshot snapshot;

    TRY(keeper_find(&mounted->keeper, name, &snapshot, fault));
    const int result = mounted_set(mounted, KEY_DROP, span_of_text(name), fault);

    if (result == -EPERM)
        return FAIL(fault, FAULT_DENIED,
                    "snapshot '%s' is held until %s, and then goes by itself; only the server's "
                    "administrator can delete it sooner",
                    name, text_of_time(snapshot.ends).text);
    if (result == -EACCES)
        return FAIL(fault, FAULT_DENIED,
                    "someone else has taken snapshot '%s'; ask them or an admin to delete it",
                    name);
    return mounted_explain("delete the snapshot", result == -ENOENT ? 0 : result, fault);
}

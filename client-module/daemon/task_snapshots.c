/* The daemon's side of rtnfs snapshot. It passes the server's values on, in hexadecimal. */
#include "client-module/daemon/task.h"
#include "client-module/volume/snapshot/folder.h"
#include "client-module/volume/snapshot/remote.h"
#include "common/text.h"

#include <string.h>

int task_name_snapshots(const struct snapshot_list *list, int64_t after, int64_t last,
                        json_t *reply)
{
    json_t *names = json_array();

    if (json_object_set_new(reply, "snapshots", names))
        return -ENOMEM;
    for (const struct snapshot *each = list->items; each < list->items + list->count; each++)
        if (each->number > after && each->number <= last &&
            json_array_append_new(names,
                                  json_pack("{ssso}", "name", each->name, "ends",
                                            each->ends ? json_integer(each->ends) : json_null())))
            return -ENOMEM;
    return 0;
}

static int get(const struct task *task, const char *key, struct writer *value)
{
    if (strcmp(key, KEY_HISTORY) != 0 && strncmp(key, KEY_SNAPSHOTS, strlen(KEY_SNAPSHOTS)) != 0)
        return -EINVAL;
    return snapshots_get(task->store, key, value);
}

static int set(const struct task *task, const char *key, const char *digits)
{
    uint8_t bytes[SNAPSHOT_VALUE_BYTES_MAX];
    const size_t size = strlen(digits) / 2;

    if ((strcmp(key, KEY_TAKE) != 0 && strcmp(key, KEY_HOLD) != 0 && strcmp(key, KEY_DROP) != 0 &&
         strcmp(key, KEY_SCHEDULE) != 0) ||
        size > sizeof bytes || text_unhex(digits, bytes, size) < 0)
        return -EINVAL;
    const int result = snapshots_set(task->store, key, span_of(bytes, size));

    snapshot_folder_doubt(task->snapshots);
    return result;
}

int task_snapshots(struct task *task, json_t *request, json_t *reply, struct fault *fault)
{
    const char *key = json_string_value(json_object_get(request, "key"));
    const char *given = json_string_value(json_object_get(request, "value"));
    uint8_t bytes[SNAPSHOT_VALUE_BYTES_MAX];
    struct writer value = writer_of(bytes, sizeof bytes);
    char digits[2 * sizeof bytes + 1];
    const int result = !key ? -EINVAL : given ? set(task, key, given) : get(task, key, &value);

    (void)fault;
    if (result == -ETIMEDOUT || result == -EKEYREVOKED || result == -ENOSPC || result == -EDQUOT)
        return result;
    text_hex(bytes, value.size, digits);
    return json_object_update_new(reply, json_pack("{siss}", "result", result, "value", digits))
               ? -ENOMEM
               : 0;
}

/* The daemon's side of rtnfs snapshot diff. Paths go in hexadecimal, since they are any bytes. */
#include "client-module/daemon/task.h"

#include "common/text.h"
#include "tools/diff/diff.h"

#include <string.h>

static void release(struct store_object *object)
{
    STORE_CALL(release, object);
}

DEFINE_AUTO(struct store_object, release)

static json_t *json_of_path(const char *path)
{
    AUTO_FREE char *digits = path ? malloc(2 * strlen(path) + 1) : NULL;

    if (digits)
        text_hex(path, strlen(path), digits);
    return path ? json_string(digits) : json_null();
}

static int proceed(void *task)
{
    return task_is_wanted(task) ? 0 : -EINTR;
}

static int send_item(void *task, const struct diff_item *item)
{
    json_t *note =
        json_pack("{s{sisbsoso}}", "item", "kind", item->kind, "directory", item->is_directory,
                  "path", json_of_path(item->path), "from", json_of_path(item->from));

    if (!note)
        return -ENOMEM;
    task_send(task, note);
    return proceed(task);
}

static int open_root(const struct task *task, const char *name, struct store_object **out)
{
    struct store_found found = {.object = task->store->root};

    if (name)
        TRY(STORE_CALL(lookup, task->snapshots->root, name, STORE_AGE_NOW, &found));
    else
        STORE_CALL(hold, found.object);
    *out = found.object;
    return 0;
}

int task_diff(struct task *task, json_t *request, json_t *reply, struct fault *fault)
{
    AUTO(release) struct store_object *before = NULL;
    AUTO(release) struct store_object *after = NULL;
    const int result =
        open_root(task, json_string_value(json_object_get(request, "before")) ?: "", &before)
            ?: open_root(task, json_string_value(json_object_get(request, "after")), &after)
            ?: diff_run(&(struct diff){before->store, after->store, json_is_true(json_object_get(request, "all")), proceed, send_item, task});

    (void)reply;
    if (result == -ENOENT || result == -ESTALE)
        return FAIL(fault, FAULT_OTHER,
                    "the snapshot has ended or cannot be read; see 'rtnfs snapshot list'");
    return result;
}

/* The daemon's side of rtnfs pin and unpin. */
#include "client-module/daemon/task.h"
#include "client-module/volume/behind/mounted.h"
#include "common/text.h"
#include "tools/pin/keeper.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct pinning {
    struct task *task;
    _Atomic uint64_t total_bytes;
};

/* In hexadecimal, since a name may be any bytes. */
static int take_path(const struct task *task, const json_t *request, char out[PATH_MAX],
                     struct fault *fault)
{
    const char *digits = json_string_value(json_object_get(request, "path")) ?: "";
    const size_t size = strlen(digits) / 2;

    if (!task->keeper)
        return FAIL(fault, FAULT_OTHER,
                    "the mount has no disk cache; mount it without disk_cache=0");
    TRY(size < PATH_MAX ? text_unhex(digits, (uint8_t *)out, size) : -ENAMETOOLONG);
    out[size] = '\0';
    return *out == '/' ? 0 : -EINVAL;
}

static bool proceed(const struct pin_pass *pass)
{
    struct pinning *pinning = pass->context;
    char text[128];

    if (pass->kind == PASS_MEASURE)
        pinning->total_bytes = pass->bytes;
    if (pass->kind != PASS_FOLLOW && task_progress_is_due(pinning->task)) {
        if (pass->kind == PASS_MEASURE)
            (void)snprintf(text, sizeof text, "%s found so far", text_of_size(pass->bytes).text);
        else
            (void)snprintf(text, sizeof text, "%s of about %s fetched",
                           text_of_size(pass->bytes).text, text_of_size(pinning->total_bytes).text);
        task_send_progress(pinning->task, json_pack("{ss}", "text", text));
    }
    return task_is_wanted(pinning->task);
}

int task_pin(struct task *task, json_t *request, json_t *reply, struct fault *fault)
{
    struct pinning pinning = {.task = task};
    struct pin_pass pass = {.proceed = proceed, .context = &pinning};
    char path[PATH_MAX];

    TRY(take_path(task, request, path, fault));
    TRY(pin_keeper_pin(task->keeper, path, &pass, fault));
    return json_object_update_new(
               reply, json_pack("{sbsIsIsI}", "writable", mounted_takes_backlog(task->store),
                                "objects", (json_int_t)pass.objects, "bytes",
                                (json_int_t)pass.bytes, "left_out", (json_int_t)pass.closed))
               ? -ENOMEM
               : 0;
}

int task_unpin(struct task *task, json_t *request, json_t *reply, struct fault *fault)
{
    char path[PATH_MAX];

    (void)reply;
    TRY(take_path(task, request, path, fault));
    return pin_keeper_unpin(task->keeper, path, fault);
}

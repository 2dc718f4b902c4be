#include "client-module/daemon/control_wait.h"

#include <string.h>
#include <sys/socket.h>

enum {
    CHECK_EVERY_MS = 500,
    CHECKS_DISCONNECTED_MAX = 4,
    CHECKS_TO_GO_OFFLINE = 20, /* the daemon finds that the server is away, and syncs its spool */
};

static json_int_t count_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static int check_progress(const struct mount_entry *mount, struct wait_limit limit,
                          unsigned *disconnected, struct fault *fault)
{
    AUTO(json_decref) json_t *status = NULL;

    TRY(control_status(mount, &status, fault));
    *disconnected = json_is_true(json_object_get(status, "connected")) ? 0 : *disconnected + 1;
    const bool has_pins = json_is_boolean(json_object_get(status, "pins_current"));

    if (*disconnected < CHECKS_DISCONNECTED_MAX + (has_pins ? CHECKS_TO_GO_OFFLINE : 0) &&
        count_in(status, "silent_seconds") < limit.silent_seconds_max)
        return 0;
    return FAIL(fault, FAULT_UNREACHABLE,
                "the server does not answer, and '%.500s' has %lld bytes unwritten and %lld "
                "operations in its spool; %s",
                mount->path, count_in(status, "unwritten_bytes"),
                count_in(status, "spooled_operations"), limit.remedy);
}

int control_wait(const struct mount_entry *mount, int connection, struct wait_limit limit,
                 json_t **reply, struct fault *fault)
{
    unsigned disconnected = 0;
    int result;

    while ((result = control_receive(connection, CHECK_EVERY_MS, reply)) == -ETIMEDOUT)
        TRY(check_progress(mount, limit, &disconnected, fault));
    return result;
}

int control_run(const struct mount_entry *mount, const char *request,
                const struct secret *credential, const char *remedy, struct fault *fault)
{
    AUTO_CLOSE int connection = control_send(mount, request);
    AUTO(json_decref) json_t *reply = NULL;
    int result = connection < 0 ? connection : 0;
    const char *text;
    int kind;

    if (result == 0 && credential &&
        send(connection, secret_span(credential).data, secret_span(credential).size, MSG_NOSIGNAL) <
            0)
        result = -errno;
    if (result == 0)
        result = control_wait(mount, connection,
                              (struct wait_limit){CONTROL_SILENT_SECONDS, remedy}, &reply, fault);
    if (fault->kind != FAULT_NONE)
        return result;
    if (result == 0 && json_unpack(reply, "{ss si}", "fault", &text, "exit", &kind) == 0)
        return FAIL(fault, (enum fault_kind)kind, "%s", text);
    if (result == 0)
        result = -(int)json_integer_value(json_object_get(reply, "errno"));
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot %s '%.500s': %s; see 'rtnfs status'", request,
                    mount->path, strerror(-result));
    return 0;
}

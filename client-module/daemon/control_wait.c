#include "client-module/daemon/control_wait.h"

enum {
    CHECK_EVERY_MS = 500,
    CHECKS_DISCONNECTED_MAX = 4,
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
    if (*disconnected < CHECKS_DISCONNECTED_MAX &&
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

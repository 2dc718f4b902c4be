#include "cli/task_ask.h"

#include "common/clock.h"
#include "common/text.h"
#include "policy/json.h"

#include <stdio.h>
#include <string.h>

enum {
    LOGGED_PROGRESS_S = 10,
};

/* On a terminal it is one line, which is rewritten. Elsewhere it is a line now and then. */
struct meter {
    bool on_terminal;
    bool is_shown;
    int64_t logged_ns;
};

static void meter_clear(struct meter *meter)
{
    if (meter->is_shown)
        fputs("\r\033[K", stderr);
}

static void meter_show(struct meter *meter, const json_t *progress)
{
    const json_int_t seen = json_integer_value(json_object_get(progress, "seen"));

    if (!meter->on_terminal && clock_now_ns() - meter->logged_ns < LOGGED_PROGRESS_S * NS_PER_S)
        return;
    meter_clear(meter);
    meter->logged_ns = clock_now_ns();
    meter->is_shown = meter->on_terminal;
    if (json_is_string(json_object_get(progress, "text")))
        fputs(json_string_value(json_object_get(progress, "text")), stderr);
    else
        fprintf(stderr, "%s re-encrypted",
                text_of_size(json_integer_value(json_object_get(progress, "bytes"))).text);
    if (seen)
        fprintf(stderr, ", %lld of %lld objects seen so far converted",
                json_integer_value(json_object_get(progress, "converted")), seen);
    fputs(meter->on_terminal ? "" : "\n", stderr);
}

static int follow(int connection, json_t **reply)
{
    SCOPED(meter_clear) struct meter meter = {isatty(STDERR_FILENO), false, clock_now_ns()};
    AUTO(json_decref) json_t *items = json_array();

    for (;;) {
        AUTO(json_decref) json_t *note = NULL;

        TRY(control_receive(connection, -1, &note));
        if (json_object_get(note, "progress")) {
            meter_show(&meter, json_object_get(note, "progress"));
        } else if (json_object_get(note, "item")) {
            if (json_array_append(items, json_object_get(note, "item")))
                return -ENOMEM;
        } else {
            *reply = TAKE(note);
            return json_object_set(*reply, "items", items) ? -ENOMEM : 0;
        }
    }
}

int task_ask(const struct mount_entry *mount, const json_t *request, json_t **reply,
             struct fault *fault)
{
    AUTO(json_decref) json_t *status = NULL;
    AUTO_FREE char *body = json_dumps(request, JSON_COMPACT);
    char text[CONTROL_REQUEST_BYTES_MAX];

    if (!body || text_format(text, sizeof text, CONTROL_TASK "%s", body) < 0)
        return FAIL(fault, FAULT_USAGE, "the names are too long, or not UTF-8 text; check them");
    TRY(control_status(mount, &status, fault)); /* which, unlike a task, has a time limit */
    AUTO_CLOSE int connection = control_send(mount, text);
    int result = connection < 0 ? connection : follow(connection, reply);

    if (result == -ESRCH)
        return FAIL(fault, FAULT_OTHER,
                    "the daemon of '%.500s' has gone; mount it, and run this again to go on",
                    mount->path);
    TRY(result);
    result = (int)json_integer_value(json_object_get(*reply, "errno"));
    if (result == EOPNOTSUPP)
        return FAIL(fault, FAULT_OTHER,
                    "'%.500s' is a plain mount, with no keys; name an encrypted one", mount->path);
    if (result)
        return FAIL(fault, FAULT_OTHER, "the daemon of '%.500s' cannot do this now: %s; try again",
                    mount->path, strerror(result));
    return fault_from_json(*reply, fault);
}

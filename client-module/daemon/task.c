#include "client-module/daemon/task.h"

#include "client-module/volume/objects.h"
#include "client-module/volume/snapshot/remote.h"
#include "common/clock.h"
#include "common/text.h"
#include "format/layout.h"
#include "policy/json.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

enum {
    PROGRESS_MS = 250,
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t ended;
    unsigned count;
} running = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};

static void count_running(int change)
{
    WITH_LOCK(&running.lock);

    running.count += change;
    pthread_cond_broadcast(&running.ended);
}

void task_quiesce(void)
{
    WITH_LOCK(&running.lock);

    while (running.count)
        pthread_cond_wait(&running.ended, &running.lock);
}

bool task_is_wanted(const struct task *task)
{
    struct pollfd caller = {.fd = task->connection, .events = POLLRDHUP};

    return !*task->closing && keyring_check(task->keyring) == 0 && poll(&caller, 1, 0) <= 0;
}

/* -EAGAIN if the caller has no room. */
static int send_now(const struct task *task, const json_t *note)
{
    AUTO_FREE char *text = json_dumps(note, JSON_COMPACT);

    if (!text)
        return -ENOMEM;
    return send(task->connection, text, strlen(text), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

void task_send(const struct task *task, json_t *note)
{
    while (send_now(task, note) == -EAGAIN && task_is_wanted(task))
        poll(&(struct pollfd){.fd = task->connection, .events = POLLOUT}, 1, PROGRESS_MS);
    json_decref(note);
}

json_t *task_text(const char *text)
{
    const size_t capacity = 4 * strlen(text) + 8;
    AUTO_FREE char *escaped = malloc(capacity);

    if (!escaped)
        return NULL;
    text_escape(text, escaped, capacity);
    return json_string(escaped);
}

json_t *task_last_block(uint64_t end)
{
    return end == BLOCKS_MAX ? json_null() : json_integer((json_int_t)end - 1);
}

static json_t *progress_of(const struct workers *workers)
{
    return json_pack("{sIsIsI}", "seen", (json_int_t)workers->objects_seen, "converted",
                     (json_int_t)workers->objects_converted, "bytes",
                     (json_int_t)workers->blocks_converted * BLOCK_BYTES);
}

bool task_progress_is_due(struct task *task)
{
    int64_t due_ns = task->next_progress_ns;
    const int64_t now_ns = clock_now_ns();

    return now_ns >= due_ns && atomic_compare_exchange_strong(&task->next_progress_ns, &due_ns,
                                                              now_ns + PROGRESS_MS * NS_PER_MS);
}

void task_send_progress(const struct task *task, json_t *progress)
{
    AUTO(json_decref) json_t *note = json_pack("{so}", "progress", progress);

    (void)send_now(task, note);
}

static bool proceed(const struct workers *workers)
{
    struct task *task = workers->context;

    if (task_progress_is_due(task))
        task_send_progress(task, progress_of(workers));
    return task_is_wanted(task);
}

int task_require_writable(const struct task *task, struct fault *fault)
{
    if (task->read_only)
        return FAIL(fault, FAULT_OTHER, "the mount is read-only; mount the volume without 'ro'");
    return 0;
}

static void explain(const struct task *task, int result, struct fault *fault)
{
    const int keys = keyring_check(task->keyring);

    if (keys == -ENOKEY)
        fault_set(fault, FAULT_WRONG_KEY, "the mount is locked; run 'rtnfs unlock', and try again");
    else if (keys < 0 || result == -EKEYREVOKED)
        fault_set(fault, FAULT_WRONG_KEY,
                  "the mount's slot has been removed or replaced; mount again with a current key");
    else if (result == -EINTR)
        fault_set(fault, FAULT_OTHER, "the mount is ending; mount it, and run this again to go on");
    else if (result == -ETIMEDOUT)
        fault_set(fault, FAULT_UNREACHABLE,
                  "the server stopped answering; run this again to go on once it is back");
    else if (result == -EACCES || result == -EKEYREJECTED)
        fault_set(fault, FAULT_DENIED,
                  "some of these blocks are closed to you; 'rtnfs acl show' names their owner");
    else if ((result == -ENOSPC || result == -EDQUOT) &&
             snapshots_explain_room(task->store, result, fault))
        return;
    else if (result == STORE_DAMAGED)
        fault_set(fault, FAULT_INTEGRITY,
                  "the file cannot be read; see the log that 'rtnfs status' names");
    else
        fault_set(fault, FAULT_OTHER, "stopped: %s; nothing is lost, so mend that and run it again",
                  strerror(-result));
}

static int run(struct task *task, json_t *request, json_t *reply, struct fault *fault)
{
    static const struct {
        const char *name;
        int (*run)(struct task *task, json_t *request, json_t *reply, struct fault *fault);
    } kinds[] = {
        {"adopt", task_adopt},         {"diff", task_diff},     {"pin", task_pin},
        {"unpin", task_unpin},         {"rekey", task_rekey},   {"seal", task_seal},
        {"snapshots", task_snapshots}, {"expand", task_expand}, {"list-sealed", task_list_sealed}};
    const char *name = json_string_value(json_object_get(request, "task"));

    TRY(keyring_check(task->keyring));
    TRY(reply ? workers_start(&task->workers) : -ENOMEM);
    for (size_t i = 0; name && i < COUNT_OF(kinds); i++)
        if (strcmp(name, kinds[i].name) == 0)
            return kinds[i].run(task, request, reply, fault);
    return FAIL(fault, FAULT_OTHER, "the mount's daemon is of another version; mount it again");
}

void task_serve(struct task *task, struct span request)
{
    AUTO(json_decref)
    json_t *parsed = json_loadb((const char *)request.data, request.size, 0, NULL);
    AUTO(json_decref) json_t *reply = json_object();
    struct fault fault = {0};
    int result;

    count_running(1);
    task->workers = (struct workers){.proceed = proceed, .context = task};
    task->next_progress_ns = clock_now_ns() + PROGRESS_MS * NS_PER_MS;
    result = run(task, parsed, reply, &fault);
    workers_stop(&task->workers);
    if (result < 0 && fault.kind == FAULT_NONE)
        explain(task, result, &fault);
    json_object_set_new(reply, "done", progress_of(&task->workers));
    task_send(task, result < 0 ? json_of_fault(&fault) : TAKE(reply));
    count_running(-1);
}

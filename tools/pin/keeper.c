#include "tools/pin/keeper.h"

#include "client-module/cache/disk.h"
#include "client-module/volume/cached/supply.h"
#include "client-module/volume/objects.h"
#include "client-module/volume/offline/attempt.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/loop_thread.h"
#include "common/pool.h"
#include "common/text.h"
#include "format/digest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define AFTER_FAILURE_NS (30 * NS_PER_S)

enum {
    TICK_MS = 500,
    REST_FACTOR = 10, /* of the processor time that a pass took */
    PASSES_MAX = 8,
};

/* A pass is due when any of this differs from what the last one began with. */
struct signs {
    uint64_t file_stamp;
    uint64_t position;
    uint64_t gaps;
};

struct pin_keeper {
    struct volume *volume;
    _Atomic bool is_stopping;
    _Atomic unsigned pinnings;
    _Atomic unsigned waiting; /* for the next mutex */
    pthread_mutex_t passing;  /* held for a whole pass; comes before the lock */
    /* The thread's own. */
    uint64_t loaded_stamp;
    uint8_t record_digest[DIGEST_BYTES];
    int64_t rests_until_ns;
    _Atomic int64_t deadline_ns; /* of this pass, or zero */

    pthread_mutex_t lock; /* guards the rest */
    struct loop_thread thread;
    bool has_passed; /* and left nothing out */
    struct signs signs;
    struct fault trouble;
};

static struct signs signs_of(struct volume *volume)
{
    return (struct signs){pin_file_stamp(volume->pins.folder, volume->facts.volume_id),
                          volume->published ? published_position(volume->published) : 0,
                          volume->cached.gaps};
}

struct pin_state pin_keeper_state(struct pin_keeper *keeper)
{
    const struct signs now = signs_of(keeper->volume);
    WITH_LOCK(&keeper->lock);

    return (struct pin_state){keeper->has_passed && memcmp(&now, &keeper->signs, sizeof now) == 0,
                              keeper->trouble};
}

static int explain(int result, const struct pin_pass *pass, struct fault *fault)
{
    if (result == -ENOSPC)
        return FAIL(fault, FAULT_OTHER,
                    "what is pinned no longer fits in the disk cache; unpin something, free some "
                    "of its disk, or raise disk_cache=");
    if (result == 0 && pass->damaged)
        return FAIL(fault, FAULT_INTEGRITY,
                    "%" PRIu64 " files or folders cannot be read, and so are not pinned; see the "
                    "log, or run 'rtnfs verify'",
                    pass->damaged);
    return result;
}

static bool may_go_on(const struct pin_pass *pass)
{
    const struct pin_keeper *keeper = pass->context;

    return !keeper->is_stopping && (!keeper->deadline_ns || clock_now_ns() < keeper->deadline_ns) &&
           !keeper->waiting && !keeper->volume->has_backlog &&
           keyring_check(keeper->volume->keyring) == 0;
}

static void conclude(struct pin_keeper *keeper, struct signs signs, bool has_passed,
                     const struct fault *trouble)
{
    WITH_LOCK(&keeper->lock);

    if (*trouble->text && strcmp(trouble->text, keeper->trouble.text) != 0)
        log_error("%s", trouble->text);
    keeper->signs = signs;
    keeper->has_passed = has_passed;
    keeper->trouble = *trouble;
}

static int64_t processor_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* Needs `passing`. */
static int follow(struct pin_keeper *keeper, struct pin_pass *pass)
{
    struct volume *volume = keeper->volume;
    const struct signs signs = signs_of(volume);
    struct fault trouble = {0};
    struct pin_paths paths;

    TRY(pins_load(volume));
    pins_copy(volume, &paths);
    *pass = (struct pin_pass){PASS_FOLLOW, &volume->store, &paths,
                              true,        pass->proceed,  .context = pass->context};
    int result =
        paths.size ? pin_pass_run(pass) : disk_cache_sweep(volume->cached.disk, NULL, NULL);

    pass->paths = NULL;
    result = explain(result, pass, &trouble);
    if (result < 0 && result != -EINTR && result != -ETIMEDOUT && result != -ENOKEY &&
        !*trouble.text)
        fault_set(&trouble, FAULT_OTHER,
                  "cannot keep what is pinned current: %s; run 'rtnfs pin' again",
                  strerror(-result));
    conclude(keeper, signs, result == 0 && !pass->has_missed, &trouble);
    return *trouble.text ? -ECANCELED : result;
}

static void keep_record(struct pin_keeper *keeper)
{
    struct volume *volume = keeper->volume;
    AUTO_FREE uint8_t *record = NULL;
    uint8_t digest[DIGEST_BYTES];
    size_t size;

    if (keyring_copy_record(volume->keyring, &record, &size) == 0 &&
        digest_of(span_of(record, size), digest) == 0 &&
        memcmp(digest, keeper->record_digest, DIGEST_BYTES) != 0 &&
        pin_file_note_record(volume->pins.folder, volume->facts.volume_id, span_of(record, size)) ==
            0)
        memcpy(keeper->record_digest, digest, DIGEST_BYTES);
}

/* The cache may be deleted at any moment. */
static void look_for_root(struct volume *volume)
{
    struct cached_header header;

    volume->cached.gaps +=
        disk_cache_get_header(volume->cached.disk, volume->facts.root_id, &header) < 0;
}

/* Needs `passing`. */
static void tick(struct pin_keeper *keeper)
{
    struct volume *volume = keeper->volume;
    const uint64_t stamp = signs_of(volume).file_stamp;

    room_give_way(disk_cache_room(volume->cached.disk));
    if (volume->pins.folder < 0 || keyring_check(volume->keyring) < 0)
        return;
    if (stamp != keeper->loaded_stamp && pins_load(volume) < 0)
        return;
    keeper->loaded_stamp = stamp;
    if (volume->pins.are_any) {
        keep_record(keeper);
        look_for_root(volume);
        if (offline_is_due(volume) || !published_was_read(volume->published))
            return;
    }
    if (clock_now_ns() < keeper->rests_until_ns || pin_keeper_state(keeper).is_current)
        return;
    const int64_t started_ns = clock_now_ns();
    const int64_t used_ns = processor_ns();
    const int result = follow(keeper, &(struct pin_pass){.proceed = may_go_on, .context = keeper});

    keeper->rests_until_ns = clock_now_ns() + MAX(REST_FACTOR * MIN(processor_ns() - used_ns,
                                                                    clock_now_ns() - started_ns),
                                                  result == -ECANCELED ? AFTER_FAILURE_NS : 0);
}

static void tick_and_wipe(struct pin_keeper *keeper)
{
    WITH_LOCK(&keeper->passing);

    tick(keeper);
    thread_wipe_stack();
}

static void *run(void *argument)
{
    struct pin_keeper *keeper = argument;
    WITH_LOCK(&keeper->lock);

    while (!keeper->thread.is_stopping && loop_thread_sleep(&keeper->thread, TICK_MS)) {
        pthread_mutex_unlock(&keeper->lock);
        tick_and_wipe(keeper);
        pthread_mutex_lock(&keeper->lock);
    }
    return NULL;
}

int pin_keeper_start(struct store *mounted, struct pin_keeper **out)
{
    AUTO_FREE struct pin_keeper *keeper = malloc(sizeof *keeper);

    if (!keeper)
        return -ENOMEM;
    *keeper = (struct pin_keeper){volume_of(mounted), .passing = PTHREAD_MUTEX_INITIALIZER,
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .thread = LOOP_THREAD_INIT(&keeper->lock)};
    TRY(loop_thread_start(&keeper->thread, run, keeper));
    *out = TAKE(keeper);
    return 0;
}

void pin_keeper_stop(struct pin_keeper *keeper)
{
    keeper->is_stopping = true;
    loop_thread_stop(&keeper->thread);
}

void pin_keeper_free(struct pin_keeper *keeper)
{
    free(keeper);
}

static pthread_mutex_t *take_turn(struct pin_keeper *keeper)
{
    keeper->waiting++;
    pthread_mutex_lock(&keeper->passing);
    keeper->waiting--;
    keeper->rests_until_ns = 0;
    return &keeper->passing;
}

#define WITH_TURN(keeper)                                                                          \
    AUTO(pthread_mutex_unlock) __attribute__((unused)) pthread_mutex_t *turn_ = take_turn(keeper)

void pin_keeper_quiesce(struct pin_keeper *keeper)
{
    WITH_TURN(keeper);
}

void pin_keeper_catch_up(struct pin_keeper *keeper, int64_t patience_ns)
{
    struct nfs_status status;

    nfs_client_status(keeper->volume->store.client, &status);
    if (!keeper->volume->pins.are_any || !status.connected || keeper->pinnings)
        return;
    WITH_TURN(keeper);

    keeper->deadline_ns = clock_now_ns() + patience_ns;
    tick(keeper);
    keeper->deadline_ns = 0;
}

static int explain_change(int result, struct fault *fault)
{
    if (result == -EPERM)
        return FAIL(fault, FAULT_OTHER,
                    "another principal has pinned parts of this volume here; unpin those, or mount "
                    "with another XDG_STATE_HOME");
    if (result == -E2BIG)
        return FAIL(
            fault, FAULT_OTHER,
            "a volume's pinned paths may have %d bytes in all; pin a folder above some of them",
            PIN_PATHS_BYTES_MAX);
    return result;
}

static int run_anew(struct pin_pass *pass, enum pin_pass_kind kind, struct volume *volume,
                    const struct pin_paths *paths)
{
    *pass = (struct pin_pass){kind,  &volume->store, paths,
                              false, pass->proceed,  .context = pass->context};
    const int result = pin_pass_run(pass);

    pass->paths = NULL;
    return result;
}

static int check_room(struct volume *volume, const struct pin_pass *measured, struct fault *fault)
{
    uint64_t room;

    if (!measured->objects)
        return FAIL(fault, measured->closed ? FAULT_DENIED : FAULT_OTHER,
                    "the volume has no such path, or none that you may reach; check it, and note "
                    "that snapshots cannot be pinned");
    TRY(room_for_pins(disk_cache_room(volume->cached.disk), &room));
    if (measured->new_bytes > room)
        return FAIL(fault, FAULT_OTHER,
                    "that needs %s, and the disk cache has room for %s; pin less, free some of its "
                    "disk, or mount with a "
                    "larger disk_cache=",
                    text_of_size(measured->new_bytes).text, text_of_size(room).text);
    return 0;
}

/* What changes under a pass is fetched by the next. */
static int fetch(struct pin_keeper *keeper, const struct pin_paths *paths, struct pin_pass *pass,
                 struct fault *fault)
{
    struct pin_pass later = {.proceed = pass->proceed, .context = pass->context};

    TRY(explain(run_anew(pass, PASS_FETCH, keeper->volume, paths), pass, fault));
    later.has_missed = pass->has_missed;
    for (unsigned passes = 1; later.has_missed && passes < PASSES_MAX; passes++)
        TRY(explain(run_anew(&later, PASS_FOLLOW, keeper->volume, paths), &later, fault));
    if (later.has_missed)
        return FAIL(fault, FAULT_OTHER,
                    "a file keeps changing faster than it can be fetched; try again when it rests");
    (void)!follow(keeper, &later); /* of all the pins, so that the status is right */
    return 0;
}

static int pin(struct pin_keeper *keeper, const char *path, struct pin_pass *pass,
               struct fault *fault)
{
    struct volume *volume = keeper->volume;
    struct pin_paths paths = {.size = strlen(path) + 1};

    if (volume->pins.folder < 0)
        return FAIL(fault, FAULT_OTHER,
                    "pins need this machine's ledger; mount without noledger, and with an "
                    "XDG_STATE_HOME that can be written");
    TRY(text_format(paths.bytes, sizeof paths.bytes, "%s", path));
    TRY(nfs_client_is_away(volume->store.client) ? -ETIMEDOUT : store_drain(&volume->store));
    WITH_TURN(keeper);

    TRY(run_anew(pass, PASS_MEASURE, volume, &paths));
    TRY(check_room(volume, pass, fault));
    const int is_new = explain_change(pins_change(volume, path, true), fault);

    TRY(is_new);
    const int result = fetch(keeper, &paths, pass, fault);

    if (result < 0 && is_new)
        (void)!pins_change(volume, path, false);
    return result;
}

int pin_keeper_pin(struct pin_keeper *keeper, const char *path, struct pin_pass *pass,
                   struct fault *fault)
{
    keeper->pinnings++;
    const int result = pin(keeper, path, pass, fault);

    keeper->pinnings--;
    return result;
}

int pin_keeper_unpin(struct pin_keeper *keeper, const char *path, struct fault *fault)
{
    struct volume *volume = keeper->volume;
    WITH_TURN(keeper);
    const int was_pinned =
        volume->pins.folder < 0 ? 0 : explain_change(pins_change(volume, path, false), fault);

    TRY(was_pinned);
    if (!was_pinned)
        return FAIL(fault, FAULT_OTHER,
                    "that path is not pinned itself; give one that 'rtnfs status' lists");
    if (!volume->pins.are_any || !offline_is_due(volume))
        (void)!follow(keeper, &(struct pin_pass){.proceed = may_go_on,
                                                 .context = keeper}); /* or the thread does */
    return 0;
}

void pin_keeper_unpin_all(struct pin_keeper *keeper)
{
    struct volume *volume = keeper->volume;
    WITH_TURN(keeper);

    if (volume->pins.are_any &&
        (pins_remove_all(volume) < 0 || disk_cache_sweep(volume->cached.disk, NULL, NULL) < 0))
        log_warning(
            "cannot unpin what was pinned; delete the folder pins in $XDG_STATE_HOME/rtnfs");
}

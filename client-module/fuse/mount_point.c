#include "client-module/fuse/mount_point.h"

#include "common/clock.h"
#include "common/pool.h"

enum {
    SILENCE_MS_MAX = 2000,
    LOOK_EVERY_MS = 100,
};

/* A call that a thread of its own makes for whoever waits, one at a time. */
struct question {
    struct job job;
    struct mount *mount;
    int (*ask)(struct mount *mount);
    struct pool *pool;

    /* Under the mount_point's lock. */
    bool is_running;
    uint64_t wanted; /* these three count calls */
    uint64_t asked;
    uint64_t answered;
    int result;
};

struct mount_point {
    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t answered;
    struct question space_question;
    struct question root_question;
    struct statvfs space; /* as last known */
};

static int ask_space(struct mount *mount)
{
    struct statvfs space = {0};

    TRY(mount->store->ops->statfs(mount->store, &space));
    WITH_LOCK(&mount->mount_point->lock);

    mount->mount_point->space = space;
    return 0;
}

static int ask_root(struct mount *mount)
{
    struct store_attr attr;

    return STORE_CALL(getattr, mount->store->root, STORE_AGE_RECENT, &attr);
}

static void run_question(struct job *job)
{
    struct question *question = (struct question *)job;
    struct mount_point *point = question->mount->mount_point;
    WITH_LOCK(&point->lock);

    while (question->asked < question->wanted) {
        question->asked++;
        pthread_mutex_unlock(&point->lock);
        const int result = question->ask(question->mount);

        pthread_mutex_lock(&point->lock);
        question->result = result;
        question->answered = question->asked;
        pthread_cond_broadcast(&point->answered);
    }
    question->is_running = false;
}

static bool is_server_away(struct store *store)
{
    const struct store_connection connection = store->ops->connection(store);

    return !connection.is_up || connection.silent_ns > SILENCE_MS_MAX * NS_PER_MS;
}

/* Waits for the answer to a call that starts from now on. Succeeds if the server is away. */
static int await_answer(struct mount *mount, struct question *question)
{
    struct mount_point *point = mount->mount_point;
    WITH_LOCK(&point->lock);

    /* A call that waits out the outage would hold up `rtnfs lock`. */
    if (is_server_away(mount->store))
        return 0;
    const uint64_t wanted = question->wanted = question->asked + 1;

    if (!question->is_running) {
        question->is_running = true;
        pool_submit(question->pool, &question->job);
    }
    while (question->answered < wanted) {
        if (is_server_away(mount->store))
            return 0;
        cond_wait_until(&point->answered, &point->lock, clock_now_ns() + LOOK_EVERY_MS * NS_PER_MS);
    }
    return question->result == -ETIMEDOUT ? 0 : question->result;
}

int mount_point_new(struct mount *mount)
{
    struct mount_point *point = mount->mount_point = malloc(sizeof *point);

    if (!point)
        return -ENOMEM;
    *point = (struct mount_point){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .answered = PTHREAD_COND_INITIALIZER,
        .space_question = {{.run = run_question}, mount, .ask = ask_space},
        .root_question = {{.run = run_question}, mount, .ask = ask_root},
    };
    TRY(pool_new(1, &point->space_question.pool));
    TRY(pool_new(1, &point->root_question.pool));
    return ask_space(mount);
}

void mount_point_free(struct mount *mount)
{
    struct mount_point *point = mount->mount_point;

    if (point && point->root_question.pool)
        pool_free(point->root_question.pool);
    if (point && point->space_question.pool)
        pool_free(point->space_question.pool);
    free(point);
}

/* A question of space handles no plaintext, so in an outage it holds no lock up. */
void mount_point_wipe(struct mount *mount)
{
    pool_rest(mount->mount_point->root_question.pool);
}

int mount_point_statfs(struct mount *mount, struct statvfs *out)
{
    TRY(await_answer(mount, &mount->mount_point->space_question));
    WITH_LOCK(&mount->mount_point->lock);

    *out = mount->mount_point->space;
    return 0;
}

int mount_point_refresh(struct mount *mount, const struct node *node, enum store_age *age)
{
    struct store_attr attr;

    if (node != mount->root || *age != STORE_AGE_RECENT)
        return 0;
    *age = STORE_AGE_ANY;
    if (STORE_CALL(getattr, node->object, STORE_AGE_CACHED, &attr) == 0)
        return 0;
    return await_answer(mount, &mount->mount_point->root_question);
}

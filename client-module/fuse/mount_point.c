#include "client-module/fuse/mount_point.h"

#include "common/clock.h"

enum {
    SILENCE_MS_MAX = 2000,
    LOOK_EVERY_MS = 100,
};

static int ask_space(struct mount *mount)
{
    struct statvfs space = {0};

    TRY(mount->store->ops->statfs(mount->store, &space));
    WITH_LOCK(&mount->lock);

    mount->space = space;
    return 0;
}

static int ask_root(struct mount *mount)
{
    struct store_attr attr;

    return mount->store->ops->getattr(mount->store, mount->store->root, STORE_AGE_RECENT, &attr);
}

static void run_question(struct job *job)
{
    struct question *question = (struct question *)job;
    struct mount *mount = question->mount;
    WITH_LOCK(&mount->lock);

    while (question->asked < question->wanted) {
        question->asked++;
        pthread_mutex_unlock(&mount->lock);
        const int result = question->ask(mount);

        pthread_mutex_lock(&mount->lock);
        question->result = result;
        question->answered = question->asked;
        pthread_cond_broadcast(&mount->question_answered);
    }
    question->is_running = false;
}

/* Called with the lock, which it lets go of meanwhile. */
static bool is_server_away(struct mount *mount)
{
    struct store_connection connection;

    pthread_mutex_unlock(&mount->lock);
    connection = mount->store->ops->connection(mount->store);
    pthread_mutex_lock(&mount->lock);
    return !connection.is_up || connection.silent_ns > SILENCE_MS_MAX * NS_PER_MS;
}

/* Waits for the answer to a call that starts from now on. Succeeds if the server is away. */
static int await_answer(struct mount *mount, struct question *question)
{
    WITH_LOCK(&mount->lock);

    /* A call that waits out the outage would hold up `rtnfs lock`. */
    if (is_server_away(mount))
        return 0;
    const uint64_t wanted = question->wanted = question->asked + 1;

    if (!question->is_running) {
        question->is_running = true;
        pool_submit(question->pool, &question->job);
    }
    while (question->answered < wanted) {
        if (is_server_away(mount))
            return 0;
        if (question->answered < wanted)
            cond_wait_until(&mount->question_answered, &mount->lock,
                            clock_now_ns() + LOOK_EVERY_MS * NS_PER_MS);
    }
    return question->result == -ETIMEDOUT ? 0 : question->result;
}

int mount_point_start(struct mount *mount)
{
    /* Locking waits for the readers, since they hold plaintext. A question of space holds none. */
    TRY(pool_new(1, &mount->space_pool));
    mount->space_question =
        (struct question){{.run = run_question}, mount, mount->space_pool, .ask = ask_space};
    mount->root_question =
        (struct question){{.run = run_question}, mount, mount->readers, .ask = ask_root};
    return ask_space(mount);
}

int mount_point_statfs(struct mount *mount, struct statvfs *out)
{
    TRY(await_answer(mount, &mount->space_question));
    WITH_LOCK(&mount->lock);

    *out = mount->space;
    return 0;
}

int mount_point_refresh(struct mount *mount, const struct node *node, enum store_age *age)
{
    struct store_attr attr;

    if (node != mount->root || *age != STORE_AGE_RECENT)
        return 0;
    *age = STORE_AGE_ANY;
    if (mount->store->ops->getattr(mount->store, node->object, STORE_AGE_CACHED, &attr) == 0)
        return 0;
    return await_answer(mount, &mount->root_question);
}

/* One thread goes through the tree, and hands each object that needs work to others. */
#include "tools/rekey/rekey.h"

#include "client-module/volume/read/fetch.h"
#include "tools/rekey/renew.h"
#include "tools/walker/store_node.h"

#include <limits.h>

enum {
    OBJECT_THREADS = 8,
    PRELOAD_ENTRIES = 128,
};

struct pass {
    const struct rekey *rekey;
    struct pool *pool;
    struct job_group jobs;
};

/* If it is long, "..." and its end. */
struct path {
    char text[sizeof ".../" + PATH_MAX + NAME_MAX];
};

struct renewal_job {
    struct job job;
    struct pass *pass;
    struct object *object; /* held */
    struct path path;
};

static void path_of(const struct walker_node *node, struct path *out)
{
    const size_t kept = PATH_MAX + 1 + strlen(node->name);
    char *end = node->path_length > kept ? stpcpy(out->text, "...") : out->text;

    walker_path_end(node, end, kept + 1);
}

static bool stops_everything(int result)
{
    static const int errors[] = {EINTR,  ENOKEY, EKEYREVOKED, ETIMEDOUT,
                                 ENOMEM, ENOSPC, EDQUOT,      EROFS};

    for (size_t i = 0; i < COUNT_OF(errors); i++)
        if (result == -errors[i])
            return true;
    return false;
}

/* Reports a failure that concerns only this path, and passes on the others. object may be NULL. */
static int report_failure(const struct pass *pass, struct object *object, const char *path,
                          int result, enum leftover_cause if_denied)
{
    AUTO(version_release) struct version *version = NULL;
    struct leftover leftover = {LEFT_FAILED, result, .path = path, .owner = ""};
    struct header header;

    if (result >= 0 || result == -ENOENT || result == -ESTALE)
        return 0;
    if (stops_everything(result))
        return result;
    if (result == -EACCES || result == -EPERM || result == VERDICT_SEALED)
        leftover.cause = if_denied;
    version = object ? object_version(object, INT64_MIN) : NULL;
    if (version) {
        version_header(version, &header);
        leftover.owner = header.principal;
        leftover.epoch = leftover.cause == LEFT_UNLISTED ? 0 : version->oldest_epoch;
    }
    pass->rekey->leave(pass->rekey, &leftover);
    return 0;
}

static void run_renewal(struct job *job)
{
    AUTO_FREE struct renewal_job *own = (struct renewal_job *)job;
    struct pass *pass = own->pass;
    int result = renew_object(pass->rekey, own->object, own->path.text);

    pass->rekey->workers->objects_converted += result > 0;
    result = report_failure(pass, own->object, own->path.text, result, LEFT_DENIED);
    object_release(own->object);
    job_group_done(&pass->jobs, result);
}

static int report_node(const struct pass *pass, const struct walker_node *node, int result,
                       enum leftover_cause if_denied)
{
    struct store_object *object = ((const struct store_node *)node)->object;
    struct path path;

    if (result >= 0)
        return 0;
    path_of(node, &path);
    return report_failure(pass, object ? object_of(object) : NULL, path.text, result, if_denied);
}

static int renew_if_needed(struct pass *pass, const struct walker_node *node, struct object *object)
{
    SCOPED(view_close) struct view view = view_of(object);
    int result = fetch_current(&view, INT64_MIN, NULL, 0);

    pass->rekey->workers->objects_seen++;
    if (result < 0 ||
        (view.version->oldest_epoch >= pass->rekey->epoch && !view.version->has_sealed_ranges))
        return report_node(pass, node, result, LEFT_DENIED);
    AUTO_FREE struct renewal_job *job = malloc(sizeof *job);

    if (!job)
        return -ENOMEM;
    *job = (struct renewal_job){{.run = run_renewal}, pass, .object = object};
    path_of(node, &job->path);
    TRY(job_group_add(&pass->jobs, OBJECT_THREADS));
    object_hold(object);
    pool_submit(pass->pool, &TAKE(job)->job);
    return 0;
}

/* A directory that turns up below itself is being gone through already. */
static int renew_and_enter(struct pass *pass, struct walker_node *node)
{
    struct object *object = object_of(((struct store_node *)node)->object);
    const int result = object->is_directory ? walker_enter(node, object->id) : 0;

    if (result < 0)
        return result == -ELOOP ? 0 : result;
    return renew_if_needed(pass, node, object);
}

static int give_up_directory(const struct pass *pass, struct walker_node *directory, int result)
{
    directory->abandoned = true;
    return report_node(pass, directory, result, LEFT_UNLISTED);
}

static int next(void *context, struct walker_node *node, struct walker_node **child)
{
    const struct pass *pass = context;

    if (!pass->rekey->workers->proceed(pass->rekey->workers))
        return -EINTR;
    const int result = store_node_next((struct store_node *)node, PRELOAD_ENTRIES, child);

    return result < 0 ? give_up_directory(pass, node, result) : 0;
}

static int visit(void *pass, struct walker_node *node)
{
    const int result = store_node_look_up((struct store_node *)node, STORE_AGE_RECENT);

    if (result == -EACCES)
        return give_up_directory(pass, node->parent, result);
    return result < 0 ? report_node(pass, node, result, LEFT_DENIED) : renew_and_enter(pass, node);
}

static int walk(struct pass *pass, struct store *store)
{
    static const struct walker_ops ops = {sizeof(struct store_node), next, visit,
                                          .clear = store_node_clear};
    SCOPED(walker_close) struct walker walker = WALKER(.ops = &ops, pass);
    AUTO(walker_release) struct walker_node *root = store_node_root(&walker, store);

    TRY(root ? renew_and_enter(pass, root) : -ENOMEM);
    return walker_run(&walker);
}

int rekey_volume(const struct rekey *rekey, struct store *store)
{
    struct pass pass = {rekey, .jobs = JOB_GROUP_EMPTY};

    TRY(pool_new(OBJECT_THREADS, &pass.pool));
    const int result = job_group_wait(&pass.jobs, walk(&pass, store));

    pool_free(pass.pool);
    return result;
}

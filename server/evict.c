/*
 * rtnfs-evict CONFIG USER FILE_SYSTEM UUID
 *
 * Has Ceph blocklist the client that goes by this uuid, if there is one, and free all that it
 * holds. It asks to reclaim that client's session, which takes no right but being the same Ceph
 * user. libcephfs is loaded by hand, so that only a server on Ceph needs it installed.
 */
#include "common/cleanup.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum {
    RECLAIM_RESET = 1,
    /* Our caller's reason to evict must not grow old while the cluster is away. */
    TIMEOUT_S = 15,
};

struct client;

struct cephfs {
    int (*create)(struct client **out, const char *user);
    int (*read_config)(struct client *client, const char *path);
    int (*set)(struct client *client, const char *option, const char *value);
    int (*init)(struct client *client);
    int (*start_reclaim)(struct client *client, const char *uuid, unsigned flags);
    void (*shutdown)(struct client *client);
};

static bool load(struct cephfs *out)
{
    void *library = dlopen("libcephfs.so.2", RTLD_NOW);

    return library && (out->create = dlsym(library, "ceph_create")) &&
           (out->read_config = dlsym(library, "ceph_conf_read_file")) &&
           (out->set = dlsym(library, "ceph_conf_set")) &&
           (out->init = dlsym(library, "ceph_init")) &&
           (out->start_reclaim = dlsym(library, "ceph_start_reclaim")) &&
           (out->shutdown = dlsym(library, "ceph_shutdown"));
}

static int evict(const struct cephfs *ceph, const char *config, const char *user,
                 const char *file_system, const char *uuid)
{
    struct client *client;

    TRY(ceph->create(&client, user));
    TRY(ceph->read_config(client, config));
    TRY(ceph->set(client, "log_file", ""));
    TRY(ceph->set(client, "admin_socket", ""));
    TRY(*file_system ? ceph->set(client, "client_fs", file_system) : 0);
    TRY(ceph->init(client));
    const int result = ceph->start_reclaim(client, uuid, RECLAIM_RESET);

    ceph->shutdown(client);
    return result == -ENOENT ? 0 : result;
}

static void give_up(int number)
{
    static const char message[] = "Ceph does not answer\n";

    (void)number;
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

/* libcephfs leaves threads and memory behind, so no exit handler may run. */
static _Noreturn void finish(const char *failure)
{
    if (failure)
        (void)fprintf(stderr, "%s\n", failure);
    _exit(failure ? EXIT_FAILURE : EXIT_SUCCESS);
}

int main(int count, char **arguments)
{
    struct cephfs ceph;

    if (count != 5)
        finish("only `rtnfs server` runs this program");
    if (!load(&ceph))
        finish("cannot load libcephfs; run `apt-get install nfs-ganesha-ceph`");
    (void)signal(SIGALRM, give_up);
    alarm(TIMEOUT_S);
    const int result = evict(&ceph, arguments[1], arguments[2], arguments[3], arguments[4]);

    finish(result < 0 ? strerror(-result) : NULL);
}

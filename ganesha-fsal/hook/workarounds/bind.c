/* Preloaded into Ganesha, to put right how it binds itself to the machine. */
#include <dlfcn.h>
#include <mntent.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/*
 * Ganesha resolves Bind_Addr with AI_ADDRCONFIG, yet binds an IPv6 socket whenever the kernel
 * offers one. On a machine with no IPv6 address it then reads an IPv4 result as "::" and listens
 * everywhere; with only loopback it does not start.
 */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai)
{
    __typeof__(getaddrinfo) *next = dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo hints = {.ai_flags = AI_V4MAPPED | AI_NUMERICHOST};
    int ipv6;

    if (!req || req->ai_flags != (AI_ADDRCONFIG | AI_V4MAPPED))
        return next(name, service, req, pai);
    ipv6 = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    hints.ai_family = ipv6 < 0 ? AF_INET : AF_INET6;
    if (ipv6 >= 0)
        close(ipv6);
    return next(name, service, &hints, pai) == 0 ? 0 : next(name, service, req, pai);
}

/* Ganesha would take calls before it has its Kerberos key and its threads. They wait instead. */
int accept(int fd, __SOCKADDR_ARG addr, socklen_t *addr_len)
{
    __typeof__(accept) *next = dlsym(RTLD_NEXT, "accept");
    void (*await_start)(void) = dlsym(RTLD_DEFAULT, "nfs_init_wait");

    if (await_start)
        await_start();
    return next(fd, addr, addr_len);
}

/* Without /etc/mtab, which a chroot lacks, Ganesha would log success and export nothing. */
FILE *setmntent(const char *file, const char *mode)
{
    __typeof__(setmntent) *next = dlsym(RTLD_NEXT, "setmntent");

    return next(strcmp(file, "/etc/mtab") == 0 ? "/proc/self/mounts" : file, mode);
}

/* Ganesha goes by the host's name, to Ceph and to clients. A standby must go by the same one. */
int gethostname(char *name, size_t len)
{
    __typeof__(gethostname) *next = dlsym(RTLD_NEXT, "gethostname");
    const char *node = getenv("RTNFS_NODE");

    if (!node || !*node)
        return next(name, len);
    return (size_t)snprintf(name, len, "%s", node) < len ? 0 : -1;
}

/* Ganesha 6.5 passes over a tmpfs by its name, though it can export one, such as /tmp. */
struct mntent *getmntent(FILE *stream)
{
    __typeof__(getmntent) *next = dlsym(RTLD_NEXT, "getmntent");
    struct mntent *entry = next(stream);

    if (entry && strcmp(entry->mnt_type, "tmpfs") == 0)
        entry->mnt_type = "shmem";
    return entry;
}

/* NFSv4 needs no rpcbind, and the machine's own NFS server must keep its entries there. */
int rpcb_set(void);
int rpcb_unset(void);

int rpcb_set(void)
{
    return 1;
}

int rpcb_unset(void)
{
    return 1;
}

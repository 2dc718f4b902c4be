/* Operations are carried out as they are added to their call, and none fails. */
#include "fuzz/server.h"

#include "client-module/nfs/engine.h"
#include "format/stage.h"
#include "fuzz/fuzz.h"

#include <string.h>
#include <sys/param.h>

enum node {
    NODE_EXPORT,
    NODE_ROOT,
    NODE_CHILD,
};

static const struct forged *objects[NODE_CHILD + 1];
static enum node current;

struct nfs_client *server_start(const struct forged *root, const struct forged *child)
{
    objects[NODE_ROOT] = root;
    objects[NODE_CHILD] = child;
    return scratch(sizeof(struct nfs_client));
}

SUBSTITUTE(void, nfs_putfh, struct nfs_call *call, const struct nfs_fh *fh)
{
    REAL(nfs_putfh)(call, fh);
    current = fh->data[0];
}

SUBSTITUTE(void, nfs_getfh, struct nfs_call *call, struct nfs_fh *out)
{
    REAL(nfs_getfh)(call, out);
    *out = (struct nfs_fh){1, {current}};
}

SUBSTITUTE(void, nfs_lookup, struct nfs_call *call, const char *name)
{
    REAL(nfs_lookup)(call, name);
    if (strcmp(name, SERVER_VOLUME_NAME) == 0)
        current = NODE_ROOT;
    else if (strcmp(name, DIRECTORY_BODY_NAME) != 0)
        current = NODE_CHILD;
}

SUBSTITUTE(void, nfs_getxattr, struct nfs_call *call, const char *key, struct span *out)
{
    REAL(nfs_getxattr)(call, key, out);
    *out = strcmp(key, KEY_HEADER) == 0 ? objects[current]->stored_header : objects[current]->guard;
}

SUBSTITUTE(void, nfs_read, struct nfs_call *call, uint64_t offset, uint32_t count, struct span *out)
{
    REAL(nfs_read)(call, offset, count, out);
    if (call->error)
        return;
    /* One byte is asked for to make sure of where the stored file ends. */
    *out = forged_read(objects[current], offset, count == 1 ? BLOCK_BYTES : count);
    out->size = MIN(out->size, count);
}

SUBSTITUTE(void, nfs_call_send, struct nfs_call *call)
{
    for (unsigned i = 0; i < call->payload_count; i++)
        for (size_t j = 0; j < call->payloads[i].count; j++)
            touch(
                span_of(call->payloads[i].pieces[j].iov_base, call->payloads[i].pieces[j].iov_len));
}

SUBSTITUTE(int, nfs_call_wait, struct nfs_call *call)
{
    TRY(call->error);
    call->outcome.succeeded = call->op_count;
    return 0;
}

SUBSTITUTE(int, nfs_call_run, struct nfs_call *call)
{
    return nfs_call_wait(call);
}

/* A store fetches ahead only from a server that is far away, so its threads would be idle. */
SUBSTITUTE(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
           void *(*run)(void *), void *argument)
{
    (void)attributes, (void)run, (void)argument;
    *thread = pthread_self();
    return 0;
}

SUBSTITUTE(int, pthread_join, pthread_t thread, void **result)
{
    (void)thread, (void)result;
    return 0;
}

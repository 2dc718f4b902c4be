/* FSAL_RTP's exports and handles, each of which wraps one of the FSAL below. */
#pragma once

#include "ganesha-fsal/lock.h"
#include "ganesha-fsal/status.h"

#include <stdatomic.h>

struct rtp_export {
    struct fsal_export base;
    struct inode_key root;
    struct journal *journal;
    struct handle *nursery; /* a reference */
};

/* Counted, because a transaction may outlast MDCACHE's interest in its objects. */
struct handle {
    struct fsal_obj_handle base;
    struct fsal_obj_handle *sub;
    atomic_uint references;
};

/* Every handle's methods. The module fills them when it loads. */
extern struct fsal_obj_ops handle_methods;

struct fsal_export *below_enter(void);
void below_leave(struct fsal_export *const *above);

/* Evaluates a call with op_ctx set to the export below, as every FSAL expects of its caller. */
#define BELOW(call)                                                                                \
    ({                                                                                             \
        SCOPED(below_leave) __attribute__((unused)) struct fsal_export *above_ = below_enter();    \
        call;                                                                                      \
    })
#define CALL_BELOW(handle, method, ...)                                                            \
    BELOW((handle)->sub->obj_ops->method((handle)->sub, ##__VA_ARGS__))

static inline struct handle *handle_of(const struct fsal_obj_handle *base)
{
    return container_of(base, struct handle, base);
}

/* Takes over sub. Like all of Ganesha, it aborts when memory runs out. */
struct handle *handle_new(struct fsal_obj_handle *sub);
struct handle *handle_hold(struct handle *handle);
/* Accepts NULL. */
void handle_release(struct handle *handle);
DEFINE_AUTO(struct handle, handle_release)

struct inode_key handle_key(const struct handle *handle);
/* False if either is NULL. */
bool handle_same(const struct handle *a, const struct handle *b);
bool handle_is_directory(const struct handle *handle);
bool handle_is_export_root(const struct handle *handle);

/* Tells MDCACHE of a change behind its back. The flags are FSAL_UP_INVALIDATE_*. */
void handle_invalidate(struct handle *handle, uint32_t flags);

/* FSAL_RTP's exports and handles, each of which wraps one of the FSAL below. */
#pragma once

#include "format/sizes.h"
#include "ganesha-fsal/lock.h"
#include "ganesha-fsal/status.h"
#include "ganesha-fsal/usage/limits.h"

#include <stdatomic.h>

struct rtp_export {
    struct fsal_export base;
    struct inode_key root;
    struct journal *journal;
    struct handle *temp_dir; /* a reference */
    bool on_ceph;
    struct limits limits;
    struct manager *manager;
    struct keeper *keeper;
    _Atomic bool is_ending; /* so long work is given up */

    /* wire.c */
    uint8_t handle_key[DIGEST_BYTES];
    bool has_untagged_files;
};

/* Counted, because a transaction may outlast MDCACHE's interest in its objects. */
struct handle {
    struct fsal_obj_handle base;
    struct fsal_obj_handle *sub;
    atomic_uint references;
    struct tally *tally;            /* on CephFS */
    struct members *_Atomic volume; /* where a client found it; NULL for the export's root */

    /* kept.c, which only compares them */
    struct state_t *_Atomic latest_open;
    struct state_t *_Atomic kept_for;

    /* descriptors.c */
    const struct fsal_export *cached_in;
    struct handle *prev, *next;
};

/* Every handle's methods. The module fills them when it loads. */
extern struct fsal_obj_ops handle_methods;

/* op_ctx's. */
struct rtp_export *export_current(void);
/* For a thread of our own, until release_op_context. False until Ganesha has listed the export. */
bool export_enter(struct rtp_export *export, struct req_op_context *context);
/* Whether that is stacked on FSAL_CEPH. */
bool on_ceph(void);

/* What differs in op_ctx between one FSAL of the stack and the next. */
struct level {
    struct fsal_export *export;
    struct user_cred creds;
};

struct level level_current(void);
/*
 * libcephfs checks modes on every call, and FSAL_VFS only when it changes a name. Modes do not
 * have the last word here, so libcephfs is called as root unless the caller's own ids are wanted.
 */
struct level level_below(bool as_caller);
/* Gives the level that it leaves. */
struct level level_enter(struct level level);
void level_resume(const struct level *level);

/* Until the end of the scope. A callback from below needs it to come back up. */
#define AT_LEVEL(which)                                                                            \
    SCOPED(level_resume) __attribute__((unused)) struct level left_ = level_enter(which)

/* Evaluates a call with op_ctx set to the export below, as every FSAL expects of its caller. */
#define BELOW(call)                                                                                \
    ({                                                                                             \
        AT_LEVEL(level_below(false));                                                              \
        call;                                                                                      \
    })
#define BELOW_AS_CALLER(call)                                                                      \
    ({                                                                                             \
        AT_LEVEL(level_below(true));                                                               \
        call;                                                                                      \
    })
#define CALL_BELOW(handle, method, ...)                                                            \
    BELOW((handle)->sub->obj_ops->method((handle)->sub, ##__VA_ARGS__))
#define CALL_AS_CALLER(handle, method, ...)                                                        \
    BELOW_AS_CALLER((handle)->sub->obj_ops->method((handle)->sub, ##__VA_ARGS__))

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
/* On CephFS: whether no other handle of its inode exists, in MDCACHE or in any request. */
bool handle_is_alone(const struct handle *handle);
/* CephFS shows its snapshots in every directory. They would outlive changes of rights. */
bool handle_is_snapshot(const struct handle *handle);

/* Tells MDCACHE of a change behind its back. The flags are FSAL_UP_INVALIDATE_*. */
void handle_invalidate(struct handle *handle, uint32_t flags);
/* Tells MDCACHE of a file that was removed behind its back, so that it frees the file's space. */
void handle_forget(struct handle *handle);

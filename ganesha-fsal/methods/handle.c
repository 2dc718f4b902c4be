/* Methods of every handle. Ganesha needs them to clean up, so they ask nothing about the caller. */
#include "ganesha-fsal/methods/methods.h"
#include "ganesha-fsal/wire.h"

static void rtp_release(struct fsal_obj_handle *object)
{
    handle_release(handle_of(object));
}

static fsal_status_t rtp_merge(struct fsal_obj_handle *original, struct fsal_obj_handle *duplicate)
{
    struct members *volume = handle_of(duplicate)->volume;

    if (volume) /* the administrator may have moved it */
        handle_of(original)->volume = volume;
    return CALL_BELOW(handle_of(original), merge, handle_of(duplicate)->sub);
}

static fsal_status_t rtp_getattrs(struct fsal_obj_handle *object, struct fsal_attrlist *attrs)
{
    return CALL_BELOW(handle_of(object), getattrs, attrs);
}

static fsal_status_t rtp_setattr(struct fsal_obj_handle *object, bool bypass, struct state_t *state,
                                 struct fsal_attrlist *attrs)
{
    (void)object, (void)bypass, (void)state, (void)attrs;
    return status_of(-EPERM);
}

static fsal_status_t rtp_handle_to_wire(const struct fsal_obj_handle *object,
                                        fsal_digesttype_t type, struct gsh_buffdesc *wire)
{
    return status_of(type == FSAL_DIGEST_NFSV4 ? wire_encode(handle_of(object), wire) : -ENOTSUP);
}

static void rtp_handle_to_key(struct fsal_obj_handle *object, struct gsh_buffdesc *key)
{
    struct fsal_obj_handle *sub = handle_of(object)->sub;

    /* Ganesha also asks for keys when it has no export in op_ctx. */
    sub->obj_ops->handle_to_key(sub, key);
}

void methods_add_handle(struct fsal_obj_ops *methods)
{
    methods->release = rtp_release;
    methods->merge = rtp_merge;
    methods->getattrs = rtp_getattrs;
    methods->setattr2 = rtp_setattr;
    methods->handle_to_wire = rtp_handle_to_wire;
    methods->handle_to_key = rtp_handle_to_key;
}

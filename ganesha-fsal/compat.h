/*
 * Ganesha's and ntirpc's headers. Include these only through this file, and keep every difference
 * between Ganesha's versions here. libtirpc's headers cannot share a source file with them.
 */
#pragma once

#include <config.h>

#include <fsal.h>

#include <FSAL/access_check.h>
#include <FSAL/fsal_commonlib.h>
#include <FSAL/fsal_config.h>
#include <FSAL/fsal_init.h>
#include <export_mgr.h>
#include <fsal_convert.h>
#include <fsal_up.h>
#include <nfs_core.h>
#include <nfs_exports.h>
#include <nfs_fh.h>
#include <nfs_init.h>
#include <nfs_proto_data.h>
#include <nfs_proto_functions.h>
#include <sal_data.h>
#include <sal_functions.h>

#ifdef IN_HOOK
/*
 * What the loader binds at once. Being weak, they let the hook load into any Ganesha, to check its
 * version, and into the shell through which Debian's unit starts one.
 */
#pragma weak __ntirpc_pkg_params
#pragma weak component_log_level
#pragma weak ht_confirmed_client_id
#pragma weak nfs_param
#pragma weak op_ctx
#endif

/* The operations of the COMPOUND that op_ctx executes. Only for a request that the hook knows. */
static inline const COMPOUND4args *compat_compound(void)
{
    return &container_of(op_ctx, nfs_request_t, op_context)->arg_nfs.arg_compound4;
}

/*
 * Gives GETXATTR its result, or none. Ganesha offers 1,024 bytes, and for more would ask for the
 * size and then read again, by when the value may have grown. It sends and frees whichever buffer
 * it finds here after a success, and frees none after a failure.
 */
static inline void compat_xattr_result(xattrvalue4 *result, const void *value, size_t size)
{
    gsh_free(result->utf8string_val);
    result->utf8string_val = size ? gsh_memdup(value, size) : NULL;
    result->utf8string_len = size;
}

enum {
    COMPAT_BUFFER_ALIGNMENT = 4096 /* of the data of a READ, and of a large WRITE */
};

/*
 * The rest differs between the versions.
 *
 * COMPAT_DIRECTORY_ATTRS  ends the parameters of a method, once for each directory that it changes.
 *                         Ganesha 6 offers room for its attributes, and fetches them if none come.
 * COMPAT_NO_ATTRS         ends the arguments of a call to such a method, likewise.
 * COMPAT_XDR_POSITIONS    ends the operations of a decoding stream that has x_fillbufs.
 * COMPAT_IO(name, ...)    declares a pointer to the arguments of a transfer through one buffer.
 * COMPAT_PROGRESS         initialises a struct async_process_data.
 * compat_write_size       is how much of a WRITE Ganesha wants written.
 * compat_read_data        is where the data of a READ's result lies.
 * compat_prepare_read     must precede the use of a READ's buffer.
 */
#if GANESHA_MAJOR == 4 && FSAL_MAJOR_VERSION == 11

#define COMPAT_DIRECTORY_ATTRS(which)
#define COMPAT_NO_ATTRS
#define COMPAT_XDR_POSITIONS

#define COMPAT_IO(name, open_state, start, buffer, size)                                           \
    union {                                                                                        \
        struct fsal_io_arg io;                                                                     \
        char room[sizeof(struct fsal_io_arg) + sizeof(struct iovec)];                              \
    } name##_ = {.io = {.state = (open_state), .offset = (start), .iov_count = 1}};                \
    name##_.io.iov[0] = (struct iovec){(buffer), (size)};                                          \
    struct fsal_io_arg *const name = &name##_.io

#define COMPAT_PROGRESS(lock, condition)                                                           \
    {                                                                                              \
        .mutex = (lock), .cond = (condition)                                                       \
    }

static inline size_t compat_write_size(const struct fsal_io_arg *io)
{
    return io->iov[0].iov_len;
}

static inline void *compat_read_data(const READ4resok *result)
{
    return result->data.data_val;
}

static inline void compat_prepare_read(struct fsal_io_arg *io)
{
    (void)io;
}

static inline void compat_set_features(struct fsal_staticfsinfo_t *features)
{
    (void)features;
}

static inline void compat_handle_init(struct fsal_obj_handle *handle, object_file_type_t type)
{
    fsal_obj_handle_init(handle, op_ctx->fsal_export, type);
}

static inline void compat_handle_fini(struct fsal_obj_handle *handle)
{
    fsal_obj_handle_fini(handle);
}

/* Frees a state that the export below this one has made. */
static inline void compat_free_state(struct fsal_export *export, struct state_t *state)
{
    export->sub_export->exp_ops.free_state(export->sub_export, state);
}

static inline void compat_set_methods(struct export_ops *methods)
{
    methods->free_state = compat_free_state;
}

#elif GANESHA_MAJOR == 6 && FSAL_MAJOR_VERSION == 13

#define COMPAT_DIRECTORY_ATTRS(which)                                                              \
    , __attribute__((unused)) struct fsal_attrlist *which##_before,                                \
        __attribute__((unused)) struct fsal_attrlist *which##_after
#define COMPAT_NO_ATTRS , NULL, NULL

/* Around x_fillbufs Ganesha asks where it is and moves past the data, which is then a no-op. */
static inline u_int compat_xdr_position(XDR *stream)
{
    (void)stream;
    return 0;
}

static inline u_int compat_xdr_data_position(XDR *stream, u_int start, u_int size)
{
    (void)stream, (void)size;
    return start;
}

static inline bool compat_xdr_move(XDR *stream, u_int position)
{
    (void)stream;
    return position == 0;
}

#define COMPAT_XDR_POSITIONS                                                                       \
    .x_getpostn = compat_xdr_position, .x_getstartdatapos = compat_xdr_data_position,              \
    .x_getenddatapos = compat_xdr_data_position, .x_setpostn = compat_xdr_move

#define COMPAT_IO(name, open_state, start, buffer, size)                                           \
    struct fsal_io_arg *const name = &(struct fsal_io_arg)                                         \
    {                                                                                              \
        .state = (open_state), .offset = (start), .io_request = (size), .iov_count = 1,            \
        .iov = &(struct iovec){(buffer), (size)},                                                  \
    }

#define COMPAT_PROGRESS(lock, condition)                                                           \
    {                                                                                              \
        .fsa_mutex = (lock), .fsa_cond = (condition)                                               \
    }

static inline size_t compat_write_size(const struct fsal_io_arg *io)
{
    return io->io_request;
}

static inline void *compat_read_data(const READ4resok *result)
{
    return result->data.iov[0].iov_base;
}

/* Ganesha's own buffer would not be aligned, and FSAL_CEPH's would come in pieces. */
static inline void compat_prepare_read(struct fsal_io_arg *io)
{
    if (io->iov[0].iov_base)
        return;
    io->iov[0].iov_base = gsh_malloc_aligned(COMPAT_BUFFER_ALIGNMENT, io->iov[0].iov_len);
    io->iov_release = free;
    io->release_data = io->iov[0].iov_base;
}

static inline void compat_set_features(struct fsal_staticfsinfo_t *features)
{
    features->allocate_own_read_buffer = true;
    features->supported_attrs &= ~ATTR_ACL; /* see hook/workarounds/posix_acls.c */
    features->acl_support = 0;
}

static inline void compat_handle_init(struct fsal_obj_handle *handle, object_file_type_t type)
{
    fsal_obj_handle_init(handle, op_ctx->fsal_export, type, true);
}

static inline void compat_handle_fini(struct fsal_obj_handle *handle)
{
    fsal_obj_handle_fini(handle, true);
}

static inline void compat_free_state(struct fsal_export *export, struct state_t *state)
{
    (void)export;
    free_state(state);
}

static inline void compat_set_methods(struct export_ops *methods)
{
    (void)methods;
}

#else
#error "ganesha_source is not the source of the installed Ganesha; remove the build folder"
#endif

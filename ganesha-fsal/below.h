/*
 * The FSAL below, as plain blocking calls. Names are changed with the caller's credentials.
 * Nothing else here checks a permission.
 *
 * CephFS has no order among its servers, and nothing here can sync all of it. So there, a change of
 * a name is durable on return, and every other change needs below_sync_on_ceph.
 * shared_syncs.h puts both off. See docs/reference/crashes.md.
 */
#pragma once

#include "common/buffer.h"
#include "ganesha-fsal/handle.h"

struct facts {
    uid_t owner;
    mode_t mode;
    uint32_t links;
    uint64_t size;
    gid_t group;
    uint64_t used_bytes; /* on the disk */
};

MUST_CHECK int below_facts(struct handle *handle, struct facts *out);
/* Whether it is known to have lost its last name. */
bool below_is_removed(struct handle *handle);
/* Zero or -EACCES, for the caller and a mask of FSAL_R_OK, FSAL_W_OK and FSAL_X_OK. */
MUST_CHECK int below_access(struct handle *handle, const struct facts *facts,
                            fsal_accessflags_t wanted);
MUST_CHECK int below_set_mode(struct handle *handle, mode_t mode);
MUST_CHECK int below_set_owner(struct handle *handle, uid_t owner, gid_t group);
/* Sets its mtime to now. */
MUST_CHECK int below_touch(struct handle *handle);
MUST_CHECK int below_sync(struct handle *handle);
/* Of the export's file system. */
MUST_CHECK int below_space(struct handle *handle, fsal_dynamicfsinfo_t *out);

/* attrs may be NULL. */
MUST_CHECK int below_lookup(struct handle *directory, const char *name, struct fsal_attrlist *attrs,
                            struct handle **out);
/* Leaves *out NULL if there is no such name. */
MUST_CHECK int below_lookup_if_present(struct handle *directory, const char *name,
                                       struct handle **out);

/* A result other than zero ends the listing, and is returned. The entry is borrowed. */
typedef int below_visitor(struct handle *directory, const char *name, struct handle *entry,
                          void *argument);
MUST_CHECK int below_list(struct handle *directory, below_visitor *visit, void *argument);
/* Goes on after *cookie, or from the start if that is zero, and moves it past each that it visits.
 */
MUST_CHECK int below_list_from(struct handle *directory, fsal_cookie_t *cookie,
                               below_visitor *visit, void *argument);

struct wire_handle {
    size_t size;
    char bytes[NFS4_FHSIZE];
};

static inline struct span wire_span(const struct wire_handle *wire)
{
    return span_of(wire->bytes, wire->size);
}

MUST_CHECK int below_wire(struct handle *handle, struct wire_handle *out);
/* From the bytes that below_wire gave. -ESTALE once it has no name and nobody uses it. */
MUST_CHECK int below_find(struct span wire, struct handle **out);
/* Leaves the file open through the state, or closed if there is none. */
MUST_CHECK int below_create(struct handle *directory, const char *name, mode_t mode,
                            struct state_t *state, fsal_openflags_t flags, struct handle **out);
MUST_CHECK int below_mkdir(struct handle *directory, const char *name, mode_t mode,
                           struct handle **out);
MUST_CHECK int below_link(struct handle *object, struct handle *directory, const char *name);
MUST_CHECK int below_unlink(struct handle *directory, const char *name, struct handle *object);
/* As the server. */
MUST_CHECK int below_remove_if_present(struct handle *directory, const char *name);
MUST_CHECK int below_rename(struct handle *object, struct handle *from, const char *from_name,
                            struct handle *to, const char *to_name);

/* Acts as the server itself until the end of the scope. */
#define AS_SERVER                                                                                  \
    SCOPED(below_restore_caller)                                                                   \
    __attribute__((unused)) struct user_cred caller_ = below_become_server()
struct user_cred below_become_server(void);
void below_restore_caller(const struct user_cred *caller);

/*
 * A file with a descriptor of its own. A handle's shared one can be closed at any time, and
 * opening it again can fail, which must not happen half-way through a transaction.
 */
struct below_file {
    struct handle *handle; /* borrowed */
    struct state_t *state; /* NULL while closed */
};

/* Makes a run of writes, allocations and punches cheaper. The scope makes no other call below. */
#define AS_ONE_CALLER SCOPED(below_end_run) __attribute__((unused)) bool run_ = below_begin_run()
bool below_begin_run(void);
void below_end_run(const bool *begun);

MUST_CHECK int below_open(struct handle *handle, struct below_file *out);
/* The caller must release out->handle. */
MUST_CHECK int below_open_or_make(struct handle *directory, const char *name, mode_t mode,
                                  struct below_file *out);
void below_close(struct below_file *file);
/* After below_sync: closes it, and fails as below_check_writes does. */
MUST_CHECK int below_close_checking(struct below_file *file);
MUST_CHECK int below_write(const struct below_file *file, uint64_t offset, struct span data);
MUST_CHECK int below_allocate(const struct below_file *file, uint64_t offset, uint64_t length);
/* Allocates within the file, if the file system can promise space at all. */
MUST_CHECK int below_claim(const struct below_file *file, uint64_t offset, uint64_t length);
MUST_CHECK int below_punch(const struct below_file *file, uint64_t offset, uint64_t length);
MUST_CHECK int below_truncate(const struct below_file *file, uint64_t size);
/* After below_sync: fails if the file system has dropped a write since the file was opened. */
MUST_CHECK int below_check_writes(struct below_file *file);
/*
 * Leaves an inode's changes such that a checkpoint keeps them: on CephFS, durable. The file is the
 * one that was written through, and may be closed or NULL.
 */
MUST_CHECK int below_sync_on_ceph(struct handle *handle, struct below_file *file);

fsal_status_t below_read(struct handle *handle, bool bypass, struct fsal_io_arg *io);
/* Reads up to *size bytes, and fewer only at the end. The file may be closed. */
MUST_CHECK int below_read_at(const struct below_file *file, uint64_t offset, uint8_t *bytes,
                             size_t *size);
/* Moves the offset past a hole, where the file system tells. UINT64_MAX if no data follows. */
MUST_CHECK int below_find_data(struct handle *handle, uint64_t *offset);
/* Looks a regular file up, and reads up to *size bytes from its start. */
MUST_CHECK int below_read_file(struct handle *directory, const char *name, struct handle **file,
                               uint8_t *bytes, size_t *size);

/* The guard: block ACLs, as the rest of FSAL_RTP sees them (docs/reference/acls.md). */
#pragma once

#include "format/header.h"
#include "ganesha-fsal/below.h"
#include "policy/identity.h"

struct name_change;
struct request;
struct staged;
struct transaction;

/* What the guard needs of a header. Zeroed, it stands for a file that can have no rules. */
struct guard_subject {
    struct file_identity identity;
    uint64_t blocks;
    uint32_t spill_bytes;
    bool has_sealed_ranges;
    bool has_compressed_runs;
};

void guard_subject_of(struct span stored_header, struct guard_subject *out);

/* False for an object with no rules. Otherwise gives what they let the operation begin with. */
bool guard_rights(struct handle *file, const struct request *request, nfs_opnum4 operation,
                  fsal_accessflags_t wanted, fsal_accessflags_t *out);

/* The value of KEY_GUARD. Needs no lock. */
void guard_describe(struct handle *object, const struct request *request, struct writer *out);

/* Reads, unless that would cover a forbidden block. The body is locked. */
MUST_CHECK int guard_read(struct handle *body, const struct request *request,
                          const struct guard_subject *subject, bool bypass, struct fsal_io_arg *io);

/*
 * Only the check, for a header that the file has or has had. With no length, it asks for any block.
 * Returns 1 if rules allow it, and 0 if there are none.
 */
MUST_CHECK int guard_check_read(struct handle *body, const struct guard_subject *subject,
                                uint64_t offset, uint64_t length);
/* -EACCES unless the caller may read all of the file, by its rules or else its mode. */
MUST_CHECK int guard_check_whole(struct handle *file);
/* Whether the file has rules that let the principal write some block. */
bool guard_may_write_somewhere(struct handle *body, const char *principal);

/* For these, everything is locked, and each stored header is the expected one. */

/* Returns 1 if the object's rules allow its update, and 0 if it has none. */
MUST_CHECK int guard_check_update(const struct transaction *transaction,
                                  const struct staged *object);
/* Must follow the other checks, since it tells the service of a file that is about to lose a name.
 */
MUST_CHECK int guard_check_names(const struct transaction *transaction,
                                 const struct name_change *change);
/*
 * Must be the last step before the transaction is applied. A file that takes the name of one with
 * rules gets those rules, or is refused.
 */
MUST_CHECK int guard_pass_on_rules(const struct transaction *transaction,
                                   const struct name_change *change);
/* For after it has been applied. */
void guard_note_applied(const struct name_change *change);

/* Ends the rules of files that have gone, if it is time to look. Hold no lock. */
void guard_sweep(void);

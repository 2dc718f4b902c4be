/* One caller's rights to one file, for the length of one decision. */
#pragma once

#include "ganesha-fsal/guard/guard.h"
#include "policy/rights.h"

#define NO_BLOCK UINT64_MAX

/* Starts zeroed. */
struct caller_rights {
    const struct guard_subject *subject;
    const char *principal;
    struct rights *rights; /* NULL if the file has no rules */
    unsigned by_mode;
};

/* The service's folder, from $RTNFS_POLICY. The module does not load without it. */
const char *guard_policy_folder(void);

void subject_of_header(const struct header *header, struct guard_subject *out);
/* Reads the stored header. */
MUST_CHECK int subject_of_body(struct handle *body, struct guard_subject *out);
/* For when the service will decide otherwise, and does not know it. */
void guard_forget_decisions(void);
/* These need no service. */
bool identity_is_marked(const struct file_identity *identity);
bool subject_is_marked(struct handle *body, const struct guard_subject *subject);

/* Whether the principal made the file, or has a right by its rules. True also in doubt. */
bool caller_rights_has_part(const struct header *header, const char *principal);

/* Borrows its arguments. -EACCES for a file with rules while the service is down. */
MUST_CHECK int caller_rights_find(struct handle *body, const struct guard_subject *subject,
                                  const char *principal, struct caller_rights *out);
void caller_rights_clear(struct caller_rights *caller);
/* Logs and counts that the service failed with this error, and returns -EACCES. */
MUST_CHECK int guard_refuse_unanswered(int error);

/* The rest are for a file with rules. */

unsigned caller_rights_anywhere(const struct caller_rights *caller);
/* Has the denial audited, and returns -EACCES. */
MUST_CHECK int caller_rights_deny(const struct caller_rights *caller, const char *action,
                                  uint64_t block);
/* Denies the action unless the caller has the right to each block from `first` up to `end`. */
MUST_CHECK int caller_rights_require(const struct caller_rights *caller, enum right wanted,
                                     uint64_t first, uint64_t end, const char *action);
/* The same for the places of those blocks, which may hold any block of a compressed run. */
MUST_CHECK int caller_rights_require_places(const struct caller_rights *caller, enum right wanted,
                                            uint64_t first, uint64_t end, const char *action);
MUST_CHECK int caller_rights_require_all(const struct caller_rights *caller, const char *action);

/* One caller's rights to one file, for the length of one decision. */
#pragma once

#include "ganesha-fsal/guard/guard.h"
#include "policy/rights.h"

#define NO_BLOCK UINT64_MAX

/* Starts zeroed. */
struct standing {
    const struct guard_subject *subject;
    const char *principal;
    struct rights *rights; /* NULL if the file has no rules */
    unsigned by_mode;
};

/* The service's folder, from $RTNFS_POLICY. The module does not load without it. */
const char *standing_folder(void);

void subject_of_header(const struct header *header, struct guard_subject *out);
/* Reads the stored header. */
MUST_CHECK int subject_of_body(struct handle *body, struct guard_subject *out);
/* Needs no service. */
bool subject_is_marked(struct handle *body, const struct guard_subject *subject);

/* Whether the principal made the file, or has a right by its rules. True also in doubt. */
bool standing_has_part(const struct header *header, const char *principal);

/* Borrows its arguments. -EACCES for a file with rules while the service is down. */
MUST_CHECK int standing_find(struct handle *body, const struct guard_subject *subject,
                             const char *principal, struct standing *out);
void standing_clear(struct standing *standing);
/* Logs and counts that the service failed with this error, and returns -EACCES. */
MUST_CHECK int standing_refuse_unanswered(int error);

/* The rest are for a file with rules. */

unsigned standing_anywhere(const struct standing *standing);
/* Has the denial audited, and returns -EACCES. */
MUST_CHECK int standing_deny(const struct standing *standing, const char *action, uint64_t block);
/* Denies the action unless the caller has the right to each block from `first` up to `end`. */
MUST_CHECK int standing_require(const struct standing *standing, enum right wanted, uint64_t first,
                                uint64_t end, const char *action);
MUST_CHECK int standing_require_all(const struct standing *standing, const char *action);

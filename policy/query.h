/*
 * The guard's questions to the service in `folder`, over its local socket. Thread-safe. Each
 * blocks for a bounded time, and fails if the service is down or silent.
 */
#pragma once

#include "policy/identity.h"
#include "policy/protocol.h"
#include "policy/rights.h"

/* Never waits. Returns a socket of the given type, or a negative errno. */
MUST_CHECK int query_connect(const char *folder, const char *name, int type);

MUST_CHECK int query_rights(const char *folder, const struct file_identity *file,
                            const char *principal, struct rights **out);

/* Has a refusal written to the audit log, without waiting for that. */
void query_report_denial(const char *folder, const struct file_identity *file,
                         const char *principal, const char *action, uint64_t block);

/*
 * The principal is about to give the heir a name that was the file's. Has the file's rules copied
 * to it, durably. -EACCES if the heir can neither take them nor keep its own
 * (docs/reference/acls.md).
 */
MUST_CHECK int query_inherit(const char *folder, const struct file_identity *file,
                             const char *principal, const struct file_identity *heir);

struct adopting {
    const uint8_t *volume_id;
    const char *leaver;
    const char *adopter;
};

/* Has it written to the audit log, durably. */
MUST_CHECK int query_note_adoption(const char *folder, const struct adopting *adopting,
                                   const char *caller);
/* Tells the service which volume a file with rules lies in, for the next. */
MUST_CHECK int query_note_file(const char *folder, const struct file_identity *file);
/* Writes how many of the leaver's groups have passed on, and how many are left: 4 bytes each. */
MUST_CHECK int query_take_groups(const char *folder, const struct adopting *adopting,
                                 bool has_made_any, struct writer *out);

/*
 * A file's rules end in two steps. A pending removal is noted, durably, before it loses its last
 * name. Once the guard has seen what became of it, the rules are ended or spared. The token is how
 * the guard finds the file again.
 */
struct pending_removal {
    struct file_key key;
    struct span token;
};

typedef void removal_visitor(const struct pending_removal *removal, void *argument);

MUST_CHECK int query_note_removal(const char *folder, const struct file_identity *file,
                                  const char *principal, struct span token);
/* Visits some of the pending removals, chosen at random if there are many. Returns how many. */
MUST_CHECK int query_list_removals(const char *folder, removal_visitor *visit, void *argument);
MUST_CHECK int query_resolve_removal(const char *folder, const struct pending_removal *removal,
                                     bool gone);

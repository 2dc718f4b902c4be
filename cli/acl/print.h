/* The policy service's lists, as text for people. */
#pragma once

#include "common/fault.h"
#include "common/json.h"

#include <sys/types.h>

/* For anything that has a "first" and a "last" block. */
int acl_compare_blocks(const json_t *a, const json_t *b);
void acl_print_blocks(const json_t *item);

void acl_print_rules(const json_t *shown);

/* Says what the mode bits and the role give, wherever they decide. */
void acl_apply_mode(json_t *explained, const char *creator, mode_t mode);
void acl_print_decisions(const json_t *explained);

/* Takes the items of the reply to a revocation. Fails, and says why, if someone keeps the right. */
MUST_CHECK int acl_require_revoked(const json_t *remaining, const char *creator, mode_t mode,
                                   struct fault *fault);

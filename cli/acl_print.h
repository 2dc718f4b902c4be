/* The policy service's lists, as text for people. */
#pragma once

#include "common/json.h"

#include <sys/types.h>

void acl_print_rules(const json_t *shown);

/* Says what the mode bits give, wherever they decide. The service does not know them. */
void acl_apply_mode(json_t *explained, const char *creator, mode_t mode);
void acl_print_decisions(const json_t *explained);

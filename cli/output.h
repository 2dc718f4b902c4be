/* What commands need in order to print JSON, and names that came in it. */
#pragma once

#include "common/cleanup.h"
#include "common/json.h"

MUST_CHECK int output_sort(json_t *list, int (*compare)(const json_t *, const json_t *));
void output_print_json(const json_t *value);
/* Prints a name from a reply, which stays on one line whatever it holds. */
void output_print_name(const json_t *name);

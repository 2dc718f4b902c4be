/* Prints what a sandbox's program has changed. */
#pragma once

#include "cli/sandbox/changes.h"

#include <stdio.h>

MUST_CHECK int sandbox_report(FILE *to, const struct change_list *changes, bool as_json);

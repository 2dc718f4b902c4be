/* Fits a copy's bundle (policy/bundle.h) to this server. */
#pragma once

#include "common/json.h"
#include "server/import/people.h"

/* Takes OLD=NEW. */
MUST_CHECK int rules_rename_group(json_t *bundle, const char *pair, struct fault *fault);
/* Adds whom its rules name, and gives its groups this server's names for their people. */
MUST_CHECK int rules_fit(json_t *bundle, struct people *people, struct fault *fault);

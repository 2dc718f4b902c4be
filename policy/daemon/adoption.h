/* What a leaver owned in a volume, their adopter owns. No row changes for that, but for groups. */
#pragma once

#include "policy/daemon/files.h"

/* A new object, with each adopter in the file's volume under their leaver's principal. */
MUST_CHECK int adoption_list(const struct file *file, json_t **out);
/* Who owns what this principal would. */
const char *adoption_owner(const json_t *adoptions, const char *principal);

/* The service's end of three queries in policy/query.h. */
MUST_CHECK int adoption_answer_note(struct policy_service *service, struct reader *in);
MUST_CHECK int adoption_answer_file(struct policy_service *service, struct reader *in);
MUST_CHECK int adoption_answer_groups(struct policy_service *service, struct reader *in,
                                      struct writer *out);

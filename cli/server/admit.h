/* rtnfs server admit: letting a user who has no key slot reach a volume. */
#pragma once

#include "common/admissions.h"

MUST_CHECK int server_admit(int argc, char **argv, struct fault *fault);
/* In the server's folder. Needs admissions_clear even after a failure. */
MUST_CHECK int admit_list(struct admissions *out, struct fault *fault);

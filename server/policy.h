/* The policy service's folder, and running rtnfs-policyd in it. */
#pragma once

#include "server/folder.h"
#include "server/process.h"

#define POLICY_FOLDER "policy"
#define DATABASE_NAME "rules.db"

/*
 * Makes whatever is missing, and gives the service the present table of users. It fails if the
 * rules of existing volumes are missing.
 */
MUST_CHECK int policy_prepare(struct fault *fault);

MUST_CHECK int policy_launch(const struct folder *folder, bool attached, struct process *out,
                             struct fault *fault);

/* Takes the text of a bundle (policy/daemon/import.h), whether or not the service is running. */
MUST_CHECK int policy_import(const char *bundle, bool is_trial, struct fault *fault);

/* Copies the rules and groups to a new file, whether or not the service is running. */
MUST_CHECK int policy_back_up(const char *path, struct fault *fault);

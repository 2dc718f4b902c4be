/* Who a copy's principals are on this server. The server's folder is the current one. */
#pragma once

#include "common/admissions.h"
#include "keymgmt/record.h"

enum {
    PEOPLE_MAX = 4096
};

struct person {
    char former[256]; /* as the copy has it */
    struct user user; /* who they are here */
    bool is_unknown;  /* nobody can log in as them */
    bool is_new;      /* so their ids are still to be reserved */
};

/* Starts zeroed. */
struct people {
    struct person *items;
    size_t count;
    uid_t last_id;
};

void people_clear(struct people *people);

/* Takes OLD=NEW. An OLD with no realm is looked for in the record. Call it before people_find. */
MUST_CHECK int people_rename(struct people *people, const struct record *record, const char *pair,
                             struct fault *fault);
/* That for each with a slot who is no user, and whose name a user has in the server's realm. */
MUST_CHECK int people_match_names(struct people *people, const struct record *record,
                                  struct fault *fault);

/* NULL unless they have been added. */
const struct person *people_known(const struct people *people, const char *former);
/* Adds them if need be. */
MUST_CHECK int people_find(struct people *people, const char *former, const struct person **out,
                           struct fault *fault);
bool person_is_renamed(const struct person *person);

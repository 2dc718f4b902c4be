/* One volume's people, from its record and the server's admissions. It does no I/O. */
#pragma once

#include "common/admissions.h"
#include "keymgmt/record.h"

struct member {
    char principal[256];
    struct user acts_as;
    char adopter[256]; /* of what a leaver has made, or empty */
    enum role role;
    uint64_t end; /* the first second in which they are a stranger */
    bool has_adopted;
    bool is_admitted;
    bool is_renamed;
    bool is_admin;
};

/* Starts zeroed. */
struct member_list {
    struct member *items; /* sorted by principal, each once */
    size_t count;
    bool is_solitary; /* nobody else has ever had a slot, or is admitted */
};

struct member_list member_list_of_record(const struct record *record);
/* The admissions are that volume's alone. */
struct member_list member_list_with_admissions(const struct member_list *slots,
                                               const struct admissions *admissions);
/* NULL for someone who is not in it. */
struct member *member_list_find(const struct member_list *list, const char *principal);

/* NULL unless the record gives what the leaver made to somebody, and has no slot of theirs. */
const char *member_adopter(const struct record *record, const char *leaver);

#include "ganesha-fsal/rights/adoption.h"

#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/header_scan.h"
#include "ganesha-fsal/member_list.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/role.h"
#include "policy/query.h"

int adoption_audit(const struct record *old, const struct record *new)
{
    struct request *request;

    TRY(request_current(&request));
    for (size_t i = 0; i < new->adoption_count; i++) {
        const char *leaver = new->adoptions[i].leaver;
        const char *before = member_adopter(old, leaver);
        const struct adopting adopting = {new->summary.volume_id, leaver,
                                          member_adopter(new, leaver)};

        if (!adopting.adopter || (before && strcmp(before, adopting.adopter) == 0))
            continue;
        if (!before && members_is_admitted(request->volume, leaver))
            return -ENOTEMPTY;
        if (query_note_adoption(guard_policy_folder(), &adopting, request->hooked->principal) < 0)
            return -ENOPOLICY;
    }
    return 0;
}

struct survey {
    const char *leaver;
    bool has_made_any;
};

/* The service knows a file only by a hash, and so not which volume it lies in. */
static int survey_file(void *context, const struct header *header)
{
    struct survey *survey = context;
    struct guard_subject subject;

    if (!header)
        return 0;
    survey->has_made_any |= strcmp(header->principal, survey->leaver) == 0;
    subject_of_header(header, &subject);
    if (!identity_is_marked(&subject.identity))
        return 0;
    return query_note_file(guard_policy_folder(), &subject.identity) < 0 ? -ENOPOLICY : 0;
}

int adoption_take_groups(struct handle *directory, const char *leaver, struct writer *out)
{
    struct survey survey = {.leaver = leaver};
    struct request *request;

    TRY(request_current(&request));
    TRY(reserved_check_volume(directory));
    TRY(request_may_write());
    TRY(role_require(ROLE_MEMBER));
    if (!members_has_adopted(directory->volume, request->principal, leaver))
        return -EPERM;
    const struct adopting adopting = {members_volume_id(directory->volume), leaver,
                                      request->principal};

    TRY(header_scan_visit(directory, adopting.volume_id, survey_file, &survey));
    return query_take_groups(guard_policy_folder(), &adopting, survey.has_made_any, out) < 0
               ? -ENOPOLICY
               : 0;
}

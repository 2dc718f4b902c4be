#include "ganesha-fsal/rights/role.h"

#include "ganesha-fsal/guard/caller_rights.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/contributor.h"
#include "keymgmt/roles.h"

enum role role_of_caller(void)
{
    struct request *request;

    return request_current(&request) == 0 ? request->membership.role : ROLE_READER;
}

int role_require(enum role least)
{
    if (role_of_caller() >= least)
        return 0;
    request_note_refusal(HOOK_REFUSAL_ROLE);
    return -EACCES;
}

bool role_stands_for(const char *maker)
{
    struct request *request;

    return request_current(&request) == 0 &&
           (strcmp(request->principal, maker) == 0 ||
            (request->membership.has_adopted &&
             members_has_adopted(request->volume, request->principal, maker)));
}

bool role_owns(struct handle *object, const struct facts *facts)
{
    AUTO(handle_release) struct handle *body = NULL;
    struct guard_subject subject = {0};
    char *maker = subject.identity.principal;
    struct request *request;

    if (facts->owner == op_ctx->creds.caller_uid)
        return true;
    if (request_current(&request) < 0 || !request->membership.has_adopted)
        return false;
    if (!handle_is_directory(object) || below_lookup(object, DIRECTORY_BODY_NAME, NULL, &body) == 0)
        (void)!subject_of_body(body ?: object, &subject);
    /* What has lost its header is still its adopter's to repair. */
    return (*maker || request_name_uid(facts->owner, maker)) && role_stands_for(maker);
}

static bool stands_for_directory(struct handle *object)
{
    return handle_is_directory(object) || reserved_check(object, DIRECTORY_BODY_NAME) == 0;
}

static bool may_edit(struct handle *object, const struct facts *facts)
{
    return role_of_caller() == ROLE_EDITOR && (facts->mode & S_IROTH) &&
           ((facts->mode & S_IXOTH) || !stands_for_directory(object));
}

fsal_accessflags_t role_limit(struct handle *object, const struct facts *facts,
                              fsal_accessflags_t given)
{
    const enum role role = role_of_caller();

    if (role == ROLE_MIRROR)
        return FSAL_R_OK | FSAL_X_OK;
    if (role >= ROLE_MEMBER || !(given & FSAL_W_OK) ||
        (role == ROLE_CONTRIBUTOR &&
         (stands_for_directory(object) || contributor_is_making(object, facts))))
        return given;
    request_note_refusal(HOOK_REFUSAL_ROLE);
    return given & ~FSAL_W_OK;
}

int role_access_by_mode(struct handle *object, const struct facts *facts, fsal_accessflags_t wanted)
{
    const bool is_given = below_access(object, facts, wanted) == 0 || role_owns(object, facts);

    return wanted & ~role_limit(object, facts, is_given ? wanted : 0) ? -EACCES : 0;
}

int role_access(struct handle *object, const struct facts *facts, fsal_accessflags_t wanted)
{
    if ((!(wanted & FSAL_X_OK) || (facts->mode & S_IXOTH)) && may_edit(object, facts))
        return 0;
    return role_access_by_mode(object, facts, wanted);
}

int role_check_new_mode(struct handle *body, const struct facts *facts, mode_t mode)
{
    AUTO(handle_release) struct handle *directory = NULL;
    struct facts whole = *facts;

    if (role_owns(body, facts))
        return 0;
    if (!may_edit(body, facts))
        return -EPERM;
    TRY(reserved_marked_directory(body, DIRECTORY_BODY_NAME, &directory));
    if (directory) /* which alone has the sticky bit */
        TRY(below_facts(directory, &whole));
    return role_keeps_audience(whole.mode, mode, directory) ? 0 : -EPERM;
}

int role_check_directory(struct handle *directory, struct handle *loser)
{
    struct facts facts;
    struct facts losers;

    TRY(below_facts(directory, &facts));
    if (!loser)
        return role_access(directory, &facts, FSAL_W_OK | FSAL_X_OK);
    const int by_mode = role_access_by_mode(directory, &facts, FSAL_W_OK | FSAL_X_OK);

    if (by_mode == 0 && (!(facts.mode & S_ISVTX) || role_owns(directory, &facts)))
        return 0;
    if (by_mode < 0 && !may_edit(directory, &facts))
        return by_mode;
    TRY(below_facts(loser, &losers));
    if (role_owns(loser, &losers) || may_edit(loser, &losers))
        return 0;
    return by_mode ?: -EPERM;
}

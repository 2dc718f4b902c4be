#include "ganesha-fsal/guard/caller_rights.h"

#include "common/clock.h"
#include "format/run.h"
#include "format/stage.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/role.h"
#include "policy/query.h"
#include "policy/rights_cache.h"

#define COMPLAINT_GAP_NS (10 * NS_PER_S)

/* Constant while the module is loaded. */
static const char *folder;
static struct rights_cache *cache;

MODULE_INIT static void start(void)
{
    folder = getenv("RTNFS_POLICY");
    if (folder && rights_cache_new(folder, &cache) < 0)
        abort();
}

MODULE_FINI static void stop(void)
{
    if (cache)
        rights_cache_free(cache);
}

const char *guard_policy_folder(void)
{
    return folder;
}

void subject_of_header(const struct header *header, struct guard_subject *out)
{
    memcpy(out->identity.volume_id, header->volume_id, VOLUME_ID_BYTES);
    memcpy(out->identity.object_id, header->object_id, OBJECT_ID_BYTES);
    memcpy(out->identity.principal, header->principal, sizeof header->principal);
    out->blocks = header->blocks;
    out->spill_bytes = header->spill_bytes;
    out->has_sealed_ranges = header->has_sealed_ranges;
    out->has_compressed_runs = header->has_compressed_runs;
}

/* No client can store a header that does not decode, so none can shed rules that way. */
void guard_subject_of(struct span stored_header, struct guard_subject *out)
{
    struct header header;
    struct span sealed;

    *out = (struct guard_subject){0};
    if (header_decode(stored_header, &header, &sealed) == 0)
        subject_of_header(&header, out);
}

int subject_of_body(struct handle *body, struct guard_subject *out)
{
    struct xattr_value stored;
    int result = below_xattr_get(body, KEY_HEADER, &stored);

    guard_subject_of(span_of(stored.bytes, result < 0 ? 0 : stored.size), out);
    return result == -ENODATA ? 0 : result;
}

static bool may_have_rules(const struct guard_subject *subject)
{
    return *subject->identity.principal;
}

/* The service cannot tell a directory's id from a file's, so it is here that they take no rules. */
static bool is_directory_body(struct handle *body)
{
    return reserved_check(body, DIRECTORY_BODY_NAME) == 0;
}

void guard_forget_decisions(void)
{
    rights_cache_forget(cache);
}

bool identity_is_marked(const struct file_identity *identity)
{
    return rights_cache_is_marked(cache, identity);
}

bool subject_is_marked(struct handle *body, const struct guard_subject *subject)
{
    return may_have_rules(subject) && identity_is_marked(&subject->identity) &&
           !is_directory_body(body);
}

bool caller_rights_has_part(const struct header *header, const char *principal)
{
    AUTO(rights_release) struct rights *rights = NULL;
    struct guard_subject subject;

    subject_of_header(header, &subject);
    return strcmp(header->principal, principal) == 0 ||
           rights_cache_get(cache, &subject.identity, principal, &rights) < 0 || !rights ||
           rights_anywhere(rights, 0, header->blocks);
}

static void complain(int error)
{
    static _Atomic int64_t next_ns;
    const int64_t now_ns = clock_now_ns();

    if (now_ns < next_ns)
        return;
    next_ns = now_ns + COMPLAINT_GAP_NS;
    LogWarn(COMPONENT_FSAL,
            "files with rules are refused, since the policy service does not answer: %s; "
            "run `rtnfs server start`",
            strerror(-error));
}

int guard_refuse_unanswered(int error)
{
    complain(error);
    request_note_refusal(HOOK_REFUSAL_NO_POLICY);
    return -EACCES;
}

static int ask_mode(struct handle *body, struct caller_rights *caller)
{
    struct facts facts;

    caller->by_mode = RIGHT_READ | RIGHT_WRITE;
    if (role_stands_for(caller->subject->identity.principal))
        return 0;
    TRY(below_facts(body, &facts));
    if (below_access(body, &facts, FSAL_R_OK) < 0)
        caller->by_mode &= ~RIGHT_READ;
    if (below_access(body, &facts, FSAL_W_OK) < 0)
        caller->by_mode &= ~RIGHT_WRITE;
    return 0;
}

int caller_rights_find(struct handle *body, const struct guard_subject *subject,
                       const char *principal, struct caller_rights *out)
{
    AUTO(rights_release) struct rights *rights = NULL;
    int result = may_have_rules(subject)
                     ? rights_cache_get(cache, &subject->identity, principal, &rights)
                     : 0;

    if ((result == 0 && !rights) || is_directory_body(body))
        return 0;
    if (result < 0)
        return guard_refuse_unanswered(result);
    *out = (struct caller_rights){subject, principal, .rights = TAKE(rights)};
    return ask_mode(body, out);
}

void caller_rights_clear(struct caller_rights *caller)
{
    if (caller->rights)
        rights_release(caller->rights);
}

unsigned caller_rights_anywhere(const struct caller_rights *caller)
{
    return rights_anywhere(caller->rights, caller->by_mode, caller->subject->blocks);
}

int caller_rights_deny(const struct caller_rights *caller, const char *action, uint64_t block)
{
    query_report_denial(folder, &caller->subject->identity, caller->principal, action, block);
    request_note_refusal(HOOK_REFUSAL_BLOCK_ACL);
    return -EACCES;
}

int caller_rights_require(const struct caller_rights *caller, enum right wanted, uint64_t first,
                          uint64_t end, const char *action)
{
    const uint64_t reach = rights_reach(caller->rights, caller->by_mode, wanted, first, end);

    return reach < end ? caller_rights_deny(caller, action, reach) : 0;
}

int caller_rights_require_places(const struct caller_rights *caller, enum right wanted,
                                 uint64_t first, uint64_t end, const char *action)
{
    if (caller->subject->has_compressed_runs && first < end) {
        first -= first % RUN_BLOCKS;
        end = MAX(end, MIN(roundup(end, RUN_BLOCKS), caller->subject->blocks));
    }
    return caller_rights_require(caller, wanted, first, end, action);
}

/*
 * Others' ranges count even past the end. A creator can make a second, shorter file with the same
 * identity, and must not end the first one's rules by deleting it.
 */
int caller_rights_require_all(const struct caller_rights *caller, const char *action)
{
    TRY(caller_rights_require(caller, RIGHT_OWN, 0, MAX(caller->subject->blocks, 1), action));
    return caller->rights->summary.rival ? caller_rights_deny(caller, action, NO_BLOCK) : 0;
}

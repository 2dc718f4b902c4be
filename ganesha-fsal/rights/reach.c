#include "ganesha-fsal/rights/reach.h"

#include "common/clock.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/places.h"
#include "ganesha-fsal/rights/role.h"

#include <uthash.h>

#define ANYONE ((uid_t)-1)

enum {
    ANSWERS = 16384
};

/* That a user could reach a directory. Another answer may take its place. */
struct answer {
    struct wire_handle directory;
    uid_t user;
    uint64_t members_serial;
    int64_t asked_ns;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct answer answers[ANSWERS]; /* under the lock */
static int64_t narrowed_ns[256];       /* likewise; by the first byte of a volume's id */

struct question {
    const struct request *request;
    uid_t user;
    int64_t asked_ns;
    bool had_no_tag;
};

static int begin(uid_t user, struct question *out)
{
    struct request *request;

    TRY(request_current(&request));
    *out = (struct question){request, user, .asked_ns = clock_now_ns()};
    return request->volume ? 0 : -ESTALE;
}

static int64_t *narrowing_of(const struct request *request)
{
    return &narrowed_ns[*members_volume_id(request->volume)];
}

static struct answer *answer_for(const struct question *question, struct span wire)
{
    unsigned hash;

    HASH_VALUE(wire.data, wire.size, hash);
    return &answers[(hash + question->user) % ANSWERS];
}

static bool is_known(const struct question *question, struct span wire)
{
    WITH_LOCK(&lock);
    const struct answer *answer = answer_for(question, wire);

    return answer->user == question->user && span_equal(wire_span(&answer->directory), wire) &&
           answer->members_serial == question->request->membership.serial &&
           answer->asked_ns > *narrowing_of(question->request);
}

static void remember(const struct question *question, const struct wire_handle *wire)
{
    WITH_LOCK(&lock);

    *answer_for(question, wire_span(wire)) = (struct answer){
        *wire, question->user, question->request->membership.serial, question->asked_ns};
}

static int check_searchable(const struct question *question, struct handle *directory)
{
    struct facts facts;

    TRY(below_facts(directory, &facts));
    if (question->user == ANYONE)
        return facts.mode & S_IXOTH ? 0 : -EACCES;
    return role_access_by_mode(directory, &facts, FSAL_X_OK);
}

static int check_ancestors(const struct question *question, struct handle *directory)
{
    AUTO(handle_release) struct handle *at = handle_hold(directory);
    struct wire_handle first;
    struct wire_handle wire;

    TRY(below_wire(directory, &first));
    for (wire = first; !is_known(question, wire_span(&wire));) {
        AUTO(handle_release) struct handle *parent = NULL;

        TRY(below_lookup(at, "..", NULL, &parent));
        if (handle_same(parent, at) || handle_same(parent, export_current()->temp_dir))
            return -ESTALE;
        if (handle_is_export_root(parent))
            break;
        TRY(check_searchable(question, parent));
        TRY(below_wire(parent, &wire));
        handle_release(at);
        at = TAKE(parent);
    }
    remember(question, &first);
    return 0;
}

static int check_inside(const struct question *question, struct handle *directory)
{
    return check_searchable(question, directory) ?: check_ancestors(question, directory);
}

/* -ENOENT if none holds. A file with no name left counts as being where it last was. */
static int check_places(const struct question *question, struct handle *file,
                        const struct facts *facts, const struct places *places)
{
    int result = -ENOENT;

    for (unsigned i = 0; i < (facts->links ? places->count : 1); i++) {
        AUTO(handle_release) struct handle *directory = NULL;

        TRY(place_find(&places->items[i], facts->links ? file : NULL, &directory));
        result = directory ? check_inside(question, directory) : result;
        if (directory && result == 0)
            return 0;
    }
    return !facts->links && result != -EACCES ? 0 : result;
}

/* Returns 1 unless it is a directory's body or a volume's record. */
static int check_reserved(const struct question *question, struct handle *file, const char *name)
{
    AUTO(handle_release) struct handle *directory = NULL;

    TRY(reserved_marked_directory(file, name, &directory));
    return directory ? check_inside(question, directory) : 1;
}

/* Its owner's look-ups are not noted, so the owner may know of a name that is not among them. */
static int check_file(const struct question *question, struct handle *file)
{
    struct places places;
    struct facts facts;

    TRY(places_read(file, &places));
    int result = places.count ? 1 : check_reserved(question, file, DIRECTORY_BODY_NAME);

    if (result <= 0)
        return result;
    TRY(below_facts(file, &facts));
    result = places.count ? check_places(question, file, &facts, &places) : -ENOENT;
    /* Its only link may be one that a snapshot has made. */
    if (result == -ENOENT && places.count && kept_count_names_here(file, &facts.links) == 0 &&
        !facts.links)
        result = check_places(question, file, &facts, &places);
    if (result == 0 || ((result == -ENOENT || facts.links > 1) &&
                        (question->had_no_tag || role_owns(file, &facts))))
        return 0;
    if (result == -ENOENT)
        result = check_reserved(question, file, VOLUME_RECORD_NAME);
    return result > 0 ? -ESTALE : result;
}

static int check_once(const struct question *question, struct handle *object)
{
    const int result = handle_is_directory(object) ? check_ancestors(question, object)
                                                   : check_file(question, object);

    return result == -ENOENT ? -ESTALE : result;
}

/* Whatever is being renamed has no name for a moment, so a refusal counts only under its locks. */
static int check(const struct question *question, struct handle *object)
{
    SCOPED(lock_set_release) struct lock_set locks = {0};

    if (check_once(question, object) == 0)
        return 0;
    lock_set_add(&locks, handle_key(object));
    lock_set_add(&locks, TREE_SHAPE);
    lock_set_take(&locks, LOCK_READING);
    return check_once(question, object);
}

static bool reaches_all(const struct request *request)
{
    return request->membership.is_alone || request->membership.role == ROLE_MIRROR;
}

bool reach_is_unlimited(void)
{
    struct request *request;

    return request_current(&request) == 0 && reaches_all(request);
}

int reach_check(struct handle *object)
{
    struct question question;
    struct wire_handle wire;

    TRY(begin(op_ctx->creds.caller_uid, &question));
    if (reaches_all(question.request))
        return 0;
    TRY(below_wire(object, &wire));
    return is_known(&question, wire_span(&wire)) ? 0 : check(&question, object);
}

int reach_check_wire(struct span wire, bool had_tag)
{
    AUTO(handle_release) struct handle *object = NULL;
    struct question question;

    TRY(begin(op_ctx->creds.caller_uid, &question));
    if (reaches_all(question.request) || is_known(&question, wire))
        return 0;
    question.had_no_tag = !had_tag;
    TRY(below_find(wire, &object));
    return check(&question, object);
}

static int note_place(const struct question *question, struct handle *directory, const char *name,
                      struct handle *file)
{
    struct file_place place;
    struct places places;

    TRY(place_of(directory, name, &place));
    TRY(places_read(file, &places));
    /* Or else a walk would rewrite it at each of a file's many names. */
    if (places_include(&places, &place) ||
        (places.count == PLACES_MAX && check_once(question, file) == 0))
        return 0;
    TRY(places_add(file, &place, true));
    request_sync_before_reply(file);
    return 0;
}

void reach_note_lookup(struct handle *directory, const char *name, struct handle *entry,
                       uid_t owner)
{
    struct question question;
    struct wire_handle wire;

    if (entry->base.type != REGULAR_FILE || owner == op_ctx->creds.caller_uid ||
        reserved_mark_for(name) || role_of_caller() == ROLE_MIRROR ||
        begin(op_ctx->creds.caller_uid, &question) < 0)
        return;
    /* An export that is full or read-only must still be readable. */
    if (note_place(&question, directory, name, entry) < 0 && below_wire(entry, &wire) == 0)
        remember(&question, &wire);
}

int reach_note_creation(struct handle *directory, const char *name, struct handle *object)
{
    struct file_place place;
    struct request *request;

    TRY(request_current(&request));
    if (request->membership.is_alone || handle_is_directory(object))
        return 0;
    TRY(place_of(directory, name, &place));
    return places_begin(object, &place);
}

int reach_note_name(struct handle *directory, const char *name, struct handle *object,
                    bool loses_another)
{
    struct file_place place;
    struct request *request;
    struct places places;

    TRY(request_current(&request));
    if (request->membership.is_alone || handle_is_directory(object))
        return 0;
    TRY(places_read(object, &places));
    if (!places.count)
        return 0;
    TRY(place_of(directory, name, &place));
    TRY(places_add(object, &place, loses_another));
    return below_sync_on_ceph(object, NULL) ?: 1;
}

bool reach_narrows_by_mode(const struct staged *object)
{
    return object->directory && (object->stage.flags & STAGE_SET_MODE) &&
           (object->facts.mode & ~object->stage.mode & S_IXOTH);
}

bool reach_narrows_by_moving_to(struct handle *directory)
{
    struct question question;

    return begin(ANYONE, &question) < 0 ||
           (!reaches_all(question.request) && check_inside(&question, directory) < 0);
}

void reach_note_narrowing(void)
{
    struct request *request;
    WITH_LOCK(&lock);

    if (request_current(&request) == 0 && request->volume)
        *narrowing_of(request) = clock_now_ns();
}

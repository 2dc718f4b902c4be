/*
 * Changes to the tree of names. Each attempt looks up the objects involved, joins their queues,
 * checks that the names still lead to them, and commits one transaction.
 */
#include "client-module/volume/operations.h"

#include "client-module/volume/behind/behind.h"
#include "client-module/volume/behind/replay.h"
#include "client-module/volume/cached/save.h"
#include "client-module/volume/cached/supply.h"
#include "client-module/volume/offline/attempt.h"
#include "client-module/volume/prefetch/prefetch.h"
#include "client-module/volume/prefetch/preload.h"
#include "client-module/volume/read/buckets.h"
#include "client-module/volume/update/expand.h"
#include "client-module/volume/update/inherit.h"
#include "client-module/volume/update/txn.h"
#include "client-module/volume/update/vacated.h"

#include <sys/param.h>

#define NO_STEP ((struct name_step){0})

/* A name in a directory, and the object that it is expected to lead to, if any. */
struct link {
    struct object *directory;
    struct dir_name name;
    struct object *object; /* held */
    mode_t type;
    struct damage damage; /* in place of the object; only for a name that is to be dropped */
};

static bool link_exists(const struct link *link)
{
    return link->object || link->damage.type;
}

static void link_close(struct link *link)
{
    if (link->object)
        object_release(link->object);
}

/* Leaves link->object NULL if the name is absent, or leads to something damaged. */
static int link_resolve(struct link *link, const struct retry *retry)
{
    struct store_found found;
    int result =
        lookup_or_damage(link->directory, link->name.text, retry->since_ns, &found, &link->damage);

    link->type = link->damage.type;
    if (result == 0) {
        link->object = object_of(found.object);
        link->type = found.attr.stat.st_mode & S_IFMT;
    }
    return result == -ENOENT || link->damage.type ? 0 : result;
}

/* Once first in the queues: updates the views. VERDICT_OVERTAKEN if the name has changed. */
static int link_confirm(struct link *link, struct txn *txn)
{
    struct view *view = txn_view(txn, link->directory);
    struct dir_entry entry;
    int result;

    TRY(directory_name(view, link->name.text, &link->name));
    TRY(directory_fetch(view, txn->retry->since_ns, &link->name));
    TRY(dir_name_confirm(view, &link->name));
    if (view->version->meta.stat.st_nlink == 0)
        return -ENOENT;
    result = directory_find(view, link->name.position, link->name.text, &entry);
    if (result == -ENOENT)
        return link_exists(link) ? VERDICT_OVERTAKEN : 0;
    TRY(result);
    if (!link_exists(link))
        return -EEXIST;
    if (memcmp(entry.id, link->object ? link->object->id : link->damage.id, OBJECT_ID_BYTES) != 0)
        return VERDICT_OVERTAKEN;
    if (!link->object)
        return 0;
    return fetch_current(txn_view(txn, link->object), txn->retry->since_ns, NULL, 0);
}

static void put_directory(struct txn *txn, struct object *directory)
{
    struct nfs_fh fh = object_handle(directory);

    nfs_putfh(txn->call, &fh);
}

static int run(struct txn *txn)
{
    return txn_run(txn, nfs_call_added(txn->call));
}

static struct name_step step_of(const struct link *link, struct object *after)
{
    return (struct name_step){link->directory, &link->name, link->object, after};
}

/* Returns 1 if the operation, which makes nothing, has been accepted. */
static int offer(struct txn *txn, enum operation_kind kind, struct name_step first,
                 struct name_step second)
{
    if (!txn->may_run_behind)
        return 0;
    return behind_offer(&(struct offer){txn,
                                        &(struct operation){.kind = kind},
                                        {first, second},
                                        .step_count = second.name ? 2 : 1});
}

/* Takes the name out of its directory, and one link from its object. */
static int drop_link(struct txn *txn, const struct link *link, struct timespec now)
{
    if (link->object) {
        struct stat *stat = &txn_edit(txn, link->object)->meta.stat;

        if (S_ISDIR(link->type) && stat->st_size)
            return -ENOTEMPTY;
        stat->st_nlink = S_ISDIR(link->type) || !stat->st_nlink ? 0 : stat->st_nlink - 1;
        stat->st_ctim = now;
    }
    return directory_remove(txn_edit(txn, link->directory), &link->name, link->type);
}

/* The reply that held the new object's handle was lost, so it must be found again. */
static int find_created(struct txn *txn, const struct link *link, const struct store_new *what,
                        struct store_found *out)
{
    struct store *store = &link->directory->volume->store;
    int result = lookup_since(link->directory, link->name.text, txn->sent_ns, out);

    txn->retry->is_applied = true;
    TRY(result == -ENOENT ? -ESTALE : result);
    if (memcmp(object_of(out->object)->id, txn->created.header.object_id, OBJECT_ID_BYTES) != 0)
        result = -ESTALE; /* another client has already replaced it */
    else if (what->open)
        result = volume_open_file(store, out->object, what->open, false);
    if (result < 0)
        object_release(object_of(out->object));
    return result;
}

static void give_created(struct txn *txn, struct object *child, struct store_found *out)
{
    object_attr(child, txn->created.sealed, &out->attr);
    out->object = &child->base;
    out->name_expires_ns = out->attr.expires_ns;
}

/* Returns 1 if it has been accepted. */
static int offer_creation(struct txn *txn, const struct link *link, const struct store_new *what,
                          struct store_found *out)
{
    if (!txn->may_run_behind)
        return 0;
    struct operation operation = {OPERATION_MAKE, .write.change = what->initial, .rdev = what->rdev,
                                  .target = span_of_text(S_ISLNK(what->type) ? what->target : "")};
    struct offer offer = {txn, &operation, {step_of(link, NULL)}, 1, .open = what->open};
    const int is_behind = behind_offer(&offer);

    if (is_behind > 0)
        give_created(txn, offer.made, out);
    return is_behind;
}

static int adopt_created(struct txn *txn, const struct link *link, const struct store_new *what,
                         const struct nfs_fh *fh, struct store_found *out)
{
    struct object *child;

    TRY(object_adopt_new(link->directory->volume, txn->created.sealed, fh, txn->sent_ns, &child));
    object_set_name(child, link->directory, &link->name);
    burst_note_made_alone(child, link->directory);
    if (what->open)
        open_note_real(what->open, child);
    give_created(txn, child, out);
    return 0;
}

static int attempt_make(struct link link, const struct store_new *what, struct retry *retry,
                        struct store_found *out)
{
    AUTO(object_release) struct object *vacating = vacated_find(link.directory, link.name.text);
    SCOPED(inherit_close) struct inheritance inheritance = {0};

    TRY(inherit_plan_new(&inheritance, (struct succession){link.directory, .vacating = vacating},
                         what->type | what->initial.mode));
    SCOPED(txn_end) struct txn txn;
    struct edit *parent;
    unsigned commit_ops;
    struct nfs_fh fh;

    txn_begin(&txn, retry, &link.directory, 1);
    burst_join(&txn, false);
    txn.may_run_behind &= !vacating;
    TRY(link_confirm(&link, &txn));
    parent = txn_edit(&txn, link.directory);
    TRY(change_create(&txn.created, link.directory->volume, what->id, what));
    TRY(inherit_apply(&inheritance, &txn.created));
    TRY(directory_add(parent, &link.name, txn.created.header.object_id, what->type));
    TRY(directory_finish(parent, what->initial.ctime));
    const int is_behind = offer_creation(&txn, &link, what, out);

    if (is_behind)
        return MIN(is_behind, 0);
    TRY(txn_stage(&txn));
    inherit_tell_server(&inheritance, txn.call);
    put_directory(&txn, link.directory);
    if (S_ISDIR(what->type))
        nfs_mkdir(txn.call, link.name.stored, S_IRWXU);
    else
        nfs_create(txn.call, link.name.stored, S_IRUSR | S_IWUSR, open_on_server(what->open));
    commit_ops = nfs_call_added(txn.call);
    if (what->open)
        nfs_open_getfh(txn.call, open_on_server(what->open), &fh);
    else
        nfs_getfh(txn.call, &fh);
    if (!what->open && !S_ISDIR(what->type))
        nfs_close_current(txn.call);
    TRY(txn_run(&txn, commit_ops));
    vacated_remove(link.directory, link.name.text);
    TRY(txn.reply_lost ? find_created(&txn, &link, what, out)
                       : adopt_created(&txn, &link, what, &fh, out));
    if (!vacating) /* whose rules it may have */
        cached_save_edit(object_of(out->object), &txn.created);
    replay_note_applied(link.directory->volume, &txn.number);
    return 0;
}

static struct link link_at(struct store_object *directory, const char *name)
{
    return (struct link){.directory = object_of(directory), .name.text = name};
}

int volume_make(struct store *store, struct store_object *directory, const char *name,
                const struct store_new *what, struct store_found *out)
{
    struct retry retry = RETRY_START;
    int result;

    (void)store;
    prefetch_added(object_of(directory));
    do
        result = attempt_make(link_at(directory, name), what, &retry, out);
    while (retry_again(&retry, object_of(directory), &result));
    return result;
}

/* *is_heir says whether it has taken a name that another file had. */
static int attempt_link(struct link link, struct object *object, struct retry *retry, bool *is_heir)
{
    struct timespec now = store_change_now(0).ctime;
    AUTO(object_release) struct object *vacating = vacated_find(link.directory, link.name.text);
    SCOPED(inherit_close) struct inheritance inheritance = {0};

    TRY(inherit_plan(&inheritance, (struct succession){link.directory, .vacating = vacating},
                     object));
    SCOPED(txn_end) struct txn txn;
    struct stat *stat;

    txn_begin(&txn, retry, (struct object *[]){link.directory, object}, 2);
    burst_join(&txn, false);
    txn.may_run_behind &= !vacating;
    TRY(link_confirm(&link, &txn));
    TRY(fetch_current(txn_view(&txn, object), retry->since_ns, NULL, 0));
    stat = &txn_edit(&txn, object)->meta.stat;
    if (S_ISDIR(stat->st_mode) || !(stat->st_nlink || object->is_kept))
        return stat->st_nlink ? -EPERM : -ENOENT;
    TRY(inherit_apply(&inheritance, txn_edit(&txn, object)));
    stat->st_nlink++;
    stat->st_ctim = now;
    TRY(directory_add(txn_edit(&txn, link.directory), &link.name, object->id, stat->st_mode));
    TRY(directory_finish(txn_edit(&txn, link.directory), now));
    const int is_behind = offer(&txn, OPERATION_LINK, step_of(&link, object), NO_STEP);

    if (is_behind)
        return MIN(is_behind, 0);
    TRY(txn_stage(&txn));
    const struct nfs_fh fh = object_handle(object);

    inherit_tell_server(&inheritance, txn.call);
    nfs_putfh(txn.call, &fh);
    nfs_savefh(txn.call);
    put_directory(&txn, link.directory);
    nfs_link(txn.call, link.name.stored);
    TRY(run(&txn));
    object->is_kept = false;
    object_set_name(object, link.directory, &link.name);
    lease_drop(object); /* it may have inherited rules */
    if (vacating)
        cached_drop(object);
    vacated_remove(link.directory, link.name.text);
    *is_heir = vacating;
    return 0;
}

int volume_link(struct store *store, struct store_object *object, struct store_object *directory,
                const char *name)
{
    struct retry retry = RETRY_START;
    bool is_heir = false;
    int result;

    (void)store;
    do
        result = attempt_link(link_at(directory, name), object_of(object), &retry, &is_heir);
    while (retry_again(&retry, object_of(directory), &result));
    if (is_heir)
        expand_heir(object_of(object));
    return result;
}

static int check_type(mode_t type, bool directory_wanted)
{
    if (S_ISDIR(type) == directory_wanted)
        return 0;
    return directory_wanted ? -ENOTDIR : -EISDIR;
}

static int attempt_remove(struct link at, bool is_directory, struct retry *retry)
{
    struct timespec now = store_change_now(0).ctime;
    SCOPED(link_close) struct link link = at;

    TRY(link_resolve(&link, retry));
    if (!link_exists(&link))
        return -ENOENT;
    TRY(check_type(link.type, is_directory));
    AUTO(opens_end_loss) struct object *loser = opens_begin_loss(link.object);

    TRY(opens_keep_alive(loser));
    SCOPED(txn_end) struct txn txn;

    txn_begin(&txn, retry, (struct object *[]){link.directory, link.object}, 2);
    burst_join(&txn, false);
    txn.may_run_behind &= link.object != NULL;
    TRY(link_confirm(&link, &txn));
    TRY(drop_link(&txn, &link, now));
    TRY(directory_finish(txn_edit(&txn, link.directory), now));
    const int is_behind = offer(&txn, OPERATION_REMOVE, step_of(&link, NULL), NO_STEP);

    if (is_behind)
        return MIN(is_behind, 0);
    TRY(txn_stage(&txn));
    if (link.damage.is_missing) {
        nfs_setxattr(txn.call, KEY_COMMIT, span_of(NULL, 0));
    } else {
        put_directory(&txn, link.directory);
        nfs_remove(txn.call, link.name.stored);
    }
    return run(&txn);
}

int volume_remove(struct store *store, struct store_object *directory, const char *name,
                  bool is_directory)
{
    struct retry retry = RETRY_START;
    int result;

    (void)store;
    preload_for_removal(object_of(directory), name);
    do
        result = attempt_remove(link_at(directory, name), is_directory, &retry);
    while (retry_again(&retry, object_of(directory), &result));
    return result;
}

/* Both names are checked against the versions that are edited, even when they share a directory. */
static int confirm_both(struct txn *txn, struct link *from, struct link *to)
{
    struct view *source = txn_view(txn, from->directory);
    struct dir_entry entry;
    int result;

    TRY(link_confirm(from, txn));
    result = link_confirm(to, txn);
    TRY(result == -EEXIST ? VERDICT_OVERTAKEN : result);
    result = directory_find(source, from->name.position, from->name.text, &entry);
    if (result == 0 && from->object && memcmp(entry.id, from->object->id, OBJECT_ID_BYTES) == 0)
        return 0;
    return result == 0 || result == -ENOENT ? VERDICT_OVERTAKEN : result;
}

static int commit_rename(struct link *from, struct link *to, struct retry *retry, bool *is_heir)
{
    struct object *objects[] = {from->directory, to->directory, from->object, to->object};
    struct timespec now = store_change_now(0).ctime;
    AUTO(object_release)
    struct object *vacating = link_exists(to) ? NULL : vacated_find(to->directory, to->name.text);
    SCOPED(inherit_close) struct inheritance inheritance = {0};

    TRY(inherit_plan(&inheritance,
                     (struct succession){to->directory, to->object, vacating, from->directory},
                     from->object));
    AUTO(opens_end_loss) struct object *loser = opens_begin_loss(to->object);

    TRY(opens_keep_alive(loser));
    SCOPED(txn_end) struct txn txn;

    txn_begin(&txn, retry, objects, COUNT_OF(objects));
    burst_join(&txn, false);
    /* Only the server can tell that another client has not put the new parent inside it. */
    txn.may_run_behind &=
        !vacating && !to->damage.type &&
        (!S_ISDIR(from->type) || from->directory == to->directory || offline_is_on());
    TRY(confirm_both(&txn, from, to));
    if (link_exists(to))
        TRY(drop_link(&txn, to, now));
    TRY(directory_remove(txn_edit(&txn, from->directory), &from->name, from->type));
    TRY(directory_add(txn_edit(&txn, to->directory), &to->name, from->object->id, from->type));
    TRY(directory_finish(txn_edit(&txn, from->directory), now));
    TRY(directory_finish(txn_edit(&txn, to->directory), now));
    struct edit *moved = txn_edit(&txn, from->object);
    /* A seal that it has only now inherited never belonged to its old name. */
    const bool was_sealed =
        moved->header.has_sealed_ranges && !inherit_passes_on_seals(&inheritance);
    struct span guard = {0};

    TRY(inherit_apply(&inheritance, moved));
    moved->meta.stat.st_ctim = now;
    const int is_behind =
        offer(&txn, OPERATION_RENAME, step_of(from, NULL), step_of(to, from->object));

    if (is_behind)
        return MIN(is_behind, 0);
    TRY(txn_stage(&txn));
    if (S_ISREG(from->type))
        guard_add_question(txn.call, from->object, &guard);
    inherit_tell_server(&inheritance, txn.call);
    put_directory(&txn, from->directory);
    nfs_savefh(txn.call);
    put_directory(&txn, to->directory);
    nfs_rename(txn.call, from->name.stored, to->name.stored);
    TRY(run(&txn));
    if (!S_ISDIR(from->type))
        lease_drop(from->object); /* it may have inherited rules */
    if (vacating || (to->object && cached_is_closed(to->object)))
        cached_drop(from->object);
    object_set_name(from->object, to->directory, &to->name);
    vacated_remove(to->directory, to->name.text);
    if (was_sealed || guard_says_rules(guard) || (txn.reply_lost && S_ISREG(from->type)))
        vacated_add(from->directory, from->name.text, from->object);
    *is_heir = S_ISREG(from->type) && (vacating || link_exists(to));
    return 0;
}

static int attempt_rename(struct link source, struct link target, bool may_replace,
                          struct retry *retry)
{
    SCOPED(link_close) struct link from = source;
    SCOPED(link_close) struct link to = target;

    TRY(link_resolve(&from, retry));
    TRY(link_resolve(&to, retry));
    if (!from.object)
        return from.damage.type ? STORE_DAMAGED : -ENOENT;
    if (link_exists(&to) && !may_replace)
        return -EEXIST;
    if (to.object == from.object) /* nothing is sent, so nothing would catch a stale cache */
        return retry->rounds ? 0 : VERDICT_OVERTAKEN;
    if (from.object == to.directory)
        return -EINVAL;
    if (link_exists(&to))
        TRY(check_type(to.type, S_ISDIR(from.type)));
    bool is_heir = false;

    TRY(commit_rename(&from, &to, retry, &is_heir));
    if (is_heir)
        expand_heir(from.object);
    return 0;
}

int volume_rename(struct store *store, struct store_object *from, const char *from_name,
                  struct store_object *to, const char *to_name, bool may_replace)
{
    struct retry retry = RETRY_START;
    int result;

    (void)store;
    do
        result =
            attempt_rename(link_at(from, from_name), link_at(to, to_name), may_replace, &retry);
    while (retry_again(&retry, object_of(from), &result));
    return result;
}

/* Rules belong to a name as well as to a file, and nothing says which should win here. */
static int check_unguarded(const struct link *link)
{
    bool guarded = false;

    if (S_ISREG(link->type))
        TRY(guard_ask(link->object, &guarded));
    return guarded ? -EINVAL : 0;
}

/* The names keep their lengths, so no bucket splits. */
static int commit_exchange(struct link *first, struct link *second, struct retry *retry)
{
    struct object *objects[] = {first->directory, second->directory, first->object, second->object};
    const struct link *const links[] = {first, second};
    const struct name_step steps[] = {step_of(first, second->object),
                                      step_of(second, first->object)};
    struct timespec now = store_change_now(0).ctime;
    SCOPED(txn_end) struct txn txn;

    txn_begin(&txn, retry, objects, COUNT_OF(objects));
    TRY(confirm_both(&txn, first, second));
    for (size_t i = 0; i < COUNT_OF(links); i++) {
        struct edit *directory = txn_edit(&txn, links[i]->directory);

        TRY(directory_remove(directory, &links[i]->name, links[i]->type));
        TRY(directory_add(directory, &links[i]->name, steps[i].after->id, links[!i]->type));
        TRY(directory_finish(directory, now));
        txn_edit(&txn, links[i]->object)->meta.stat.st_ctim = now;
    }
    TRY(batch_send_alone(&txn, steps, COUNT_OF(steps)));
    for (size_t i = 0; i < COUNT_OF(links); i++)
        object_set_name(steps[i].after, links[i]->directory, &links[i]->name);
    return 0;
}

static int attempt_exchange(struct link one, struct link other, struct retry *retry)
{
    SCOPED(link_close) struct link first = one;
    SCOPED(link_close) struct link second = other;

    TRY(link_resolve(&first, retry));
    TRY(link_resolve(&second, retry));
    if (!first.object || !second.object)
        return first.damage.type || second.damage.type ? STORE_DAMAGED : -ENOENT;
    if (first.object == second.object)
        return retry->rounds ? 0 : VERDICT_OVERTAKEN;
    if (first.object == second.directory || second.object == first.directory)
        return -EINVAL;
    TRY(check_unguarded(&first));
    TRY(check_unguarded(&second));
    return commit_exchange(&first, &second, retry);
}

int volume_exchange(struct store *store, struct store_object *from, const char *from_name,
                    struct store_object *to, const char *to_name)
{
    struct retry retry = RETRY_START;
    int result;

    (void)store;
    do
        result = attempt_exchange(link_at(from, from_name), link_at(to, to_name), &retry);
    while (retry_again(&retry, object_of(from), &result));
    return result;
}

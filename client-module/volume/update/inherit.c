#include "client-module/volume/update/inherit.h"

#include "client-module/volume/operations.h"
#include "client-module/volume/update/txn.h"
#include "common/clock.h"
#include "common/files.h"
#include "object/extensions.h"
#include "object/sealed.h"

#define SHARED_PERMISSIONS (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH)

void inherit_close(struct inheritance *inheritance)
{
    if (inheritance->predecessor.object)
        view_close(&inheritance->predecessor);
    *inheritance = (struct inheritance){0};
}

static int load_fresh(struct view *view)
{
    TRY(fetch_current(view, clock_now_ns(), NULL, 0));
    TRY(fetch_current(view, INT64_MIN, &(struct want){.kind = WANT_EXTENSIONS},
                      view->version->has_sealed_ranges || !view->version->seals_hold));
    return view_check_seals(view);
}

bool inherit_passes_on_seals(const struct inheritance *inheritance)
{
    return inheritance->predecessor.object && inheritance->predecessor.version->has_sealed_ranges;
}

int inherit_plan_new(struct inheritance *inheritance, struct succession succession, mode_t mode)
{
    struct object *old = succession.replaced ?: succession.vacating;
    struct view *view = &inheritance->predecessor;
    bool guarded;

    if (!old || S_ISDIR(mode))
        return 0;
    if (!succession.replaced)
        inheritance->told = S_ISREG(mode) ? old : succession.directory;
    if (!S_ISREG(mode))
        return 0;
    *view = view_of(old);
    /* The rename itself finds out whether what is known of a replaced file is current. */
    if (!succession.replaced || !view->version || view->version->has_sealed_ranges ||
        !view->version->seals_hold) {
        int result = load_fresh(view);

        if (result == -ESTALE || (result == 0 && !view->version->meta.stat.st_nlink)) {
            inherit_close(inheritance);
            return succession.replaced ? VERDICT_OVERTAKEN : 0;
        }
        TRY(result);
    }
    const mode_t wider = mode & ~view->version->meta.stat.st_mode & SHARED_PERMISSIONS;

    if (!wider)
        return 0;
    TRY(guard_ask(old, &guarded));
    inheritance->closed_permissions = guarded ? wider : 0;
    return 0;
}

static int refuse(const struct view *predecessor, const char *why)
{
    object_log_error(predecessor->object, why);
    return -EACCES;
}

/* Readers come only from a statement whose wrap opens, so that no key holder can add one. */
static int check_own(const struct view *predecessor, const struct sealed_key *key)
{
    const struct volume *volume = predecessor->object->volume;
    AUTO_SECRET struct secret *secret = NULL;
    struct peer own;
    int result = VERDICT_SEALED;

    TRY(keyring_own_peer(volume->keyring, &own));
    if (strcmp(key->owner, volume->principal) == 0 && strcmp(own.principal, key->owner) == 0)
        result = sealed_unwrap(volume->keyring, predecessor->object->id, key, &secret);
    if (result == VERDICT_SEALED)
        return refuse(predecessor, "only a slot of its owner's that opens its sealed ranges can "
                                   "give its name to another file; write to it in place");
    return object_refuse(predecessor->object, NULL, result, "list of keys");
}

/* A new key for the same blocks and people. */
static int put_like(const struct edit *heir, struct sealed_key key, struct writer *out)
{
    const struct keyring *keyring = heir->env->keyring;
    AUTO_SECRET struct secret *secret = secret_random(DIGEST_BYTES);
    struct peer own;

    if (!secret)
        return -ENOMEM;
    TRY(keyring_own_peer(keyring, &own));
    TRY(random_fill(&key.id, sizeof key.id));
    key.author = own.public_key;
    key.made_first = key.first;
    key.made_end = key.end;
    key.replaces = span_of(NULL, 0);
    key.number = 1;
    key.state = heir->view ? SEALED_CONVERTING : SEALED_DONE;
    return sealed_put_wrapped(keyring, heir->header.object_id, key, secret, out);
}

/* Returns 1 with the next range from *block on that is sealed, and moves *block past it. */
static int next_range(const struct view *view, struct span list, uint64_t *block,
                      struct sealed_key *out)
{
    while (*block < BLOCKS_MAX) {
        const uint64_t first = *block;
        int found = sealed_for_writing(list, first, out, block);

        TRY(object_refuse(view->object, NULL, found, "list of keys"));
        if (found && out->number && out->first == first)
            return 1;
    }
    return 0;
}

static int copy_seals(struct edit *heir, const void *argument)
{
    struct view *predecessor = (struct view *)argument;
    AUTO(page_release) struct page *page = page_new(EXTENSIONS_BYTES_MAX);
    struct sealed_key key;
    struct span list;
    bool has_any = false;
    int found;

    if (!page)
        return -ENOMEM;
    struct writer out = writer_of(page->data, page->size);

    if (heir->header.has_sealed_ranges) /* somebody has been quicker */
        return -ERESTART;
    TRY(keyring_refresh(heir->env->keyring));
    TRY(edit_extensions(heir, &list));
    extensions_copy_unsealed(list, &out);
    TRY(view_extensions(predecessor, &list));
    for (uint64_t block = 0; (found = next_range(predecessor, list, &block, &key)) > 0;) {
        TRY(check_own(predecessor, &key));
        TRY(put_like(heir, key, &out));
        has_any = true;
    }
    TRY(found);
    if (!has_any)
        return 0;
    const int result =
        writer_end(&out)
            ?: edit_set_seals(heir, predecessor->object->volume->principal, writer_span(&out));

    if (result == -EMSGSIZE || result == -E2BIG)
        return refuse(predecessor, "its sealed ranges do not fit beside the xattrs of the file "
                                   "that is to take its name; write to it in place");
    return result;
}

/* Seals of the heir's own stay, like rules of its own, if they leave none of those blocks open. */
static int check_covered(struct view *predecessor, struct view *heir)
{
    struct sealed_key old;
    struct sealed_key new;
    struct span old_list;
    struct span new_list;
    int found;

    TRY(view_extensions(predecessor, &old_list));
    TRY(view_extensions(heir, &new_list));
    for (uint64_t block = 0; (found = next_range(predecessor, old_list, &block, &old)) > 0;)
        for (uint64_t at = old.first; at < old.end;)
            if (sealed_for_writing(new_list, at, &new, &at) <= 0 || !new.number)
                return refuse(predecessor,
                              "the file that is to take its name has other blocks sealed; seal "
                              "these too, or use 'rtnfs acl clear' on either");
    return found;
}

/* A seal stays if the name is then refused, so this looks for the usual reasons first. */
static int check_sealable(struct view *predecessor, struct succession succession,
                          struct object *heir)
{
    bool guarded;

    if (!heir->mine)
        return refuse(predecessor, "it is sealed, so another's file cannot take its name; copy "
                                   "that file instead");
    TRY(guard_ask(heir, &guarded));
    if (guarded)
        return refuse(predecessor,
                      "it is sealed, and the file that is to take its name has rules "
                      "but no seal; seal that too, or use 'rtnfs acl clear' on either");
    if (succession.source && succession.source != succession.directory)
        TRY(volume_access(&heir->volume->store, &succession.source->base, W_OK));
    return volume_access(&heir->volume->store, &succession.directory->base, W_OK);
}

static int seal_heir(struct view *predecessor, struct succession succession, struct object *heir)
{
    SCOPED(view_close) struct view view = view_of(heir);

    TRY(load_fresh(&view));
    if (view.version->has_sealed_ranges) {
        TRY(check_covered(predecessor, &view));
    } else {
        TRY(check_sealable(predecessor, succession, heir));
        int result = txn_update(heir, copy_seals, predecessor);

        TRY(result == -ERESTART ? VERDICT_OVERTAKEN : result);
    }
    return heir->volume->finish_sealing ? heir->volume->finish_sealing(heir) : -EACCES;
}

int inherit_plan(struct inheritance *inheritance, struct succession succession, struct object *heir)
{
    SCOPED(view_close) struct view view = view_of(heir);

    if (succession.vacating == heir)
        succession.vacating = NULL;
    if (!succession.replaced && !succession.vacating)
        return 0;
    TRY(fetch_current(&view, INT64_MIN, NULL, 0));
    TRY(inherit_plan_new(inheritance, succession, view.version->meta.stat.st_mode));
    return inherit_passes_on_seals(inheritance)
               ? seal_heir(&inheritance->predecessor, succession, heir)
               : 0;
}

int inherit_apply(struct inheritance *inheritance, struct edit *heir)
{
    const mode_t mode = heir->meta.stat.st_mode & ALLPERMS;
    const struct store_change narrowing = {.fields = STORE_MODE,
                                           .mode = mode & ~inheritance->closed_permissions};

    if (narrowing.mode != mode)
        TRY(change_apply(heir, &narrowing));
    return !heir->view && inherit_passes_on_seals(inheritance)
               ? copy_seals(heir, &inheritance->predecessor)
               : 0;
}

void inherit_tell_server(const struct inheritance *inheritance, struct nfs_call *call)
{
    if (!inheritance->told)
        return;
    struct nfs_fh fh = object_handle(inheritance->told);

    nfs_putfh(call, &fh);
    nfs_setxattr(call, KEY_INHERIT, span_of(NULL, 0));
}

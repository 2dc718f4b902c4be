#include "tools/rekey/reseal.h"

#include "client-module/volume/update/txn.h"
#include "common/clock.h"
#include "object/declaration.h"
#include "object/extensions.h"
#include "tools/rekey/convert.h"

/* A range whose blocks have all been converted, under the keys that have this digest. */
struct converted {
    uint64_t first;
    uint64_t end;
    uint8_t digest[DIGEST_BYTES];
};

static int load(struct view *view, struct span *list)
{
    *list = span_of(NULL, 0);
    TRY(fetch_current(view, clock_now_ns(), NULL, 0));
    if (!view->version->has_sealed_ranges && view->version->seals_hold)
        return 0;
    TRY(fetch_current(view, INT64_MIN, &(struct want){.kind = WANT_EXTENSIONS}, 1));
    return view_extensions(view, list);
}

static bool find_concerned(const struct reseal *change, const struct view *view, struct span list,
                           bool only_unfinished, struct sealed_key *out)
{
    for (struct reader in = reader_of(list); sealed_next(&in, out) > 0;)
        if (reseal_concerns(change, view, out) &&
            (!only_unfinished || out->state == SEALED_CONVERTING))
            return true;
    return false;
}

static int refuse_size(const struct reseal *change)
{
    return FAIL(change->fault, FAULT_OTHER,
                "a file's sealed ranges and xattrs may take %d KiB; join or clear some ranges",
                EXTENSIONS_BYTES_MAX / 1024);
}

static int explain_declaration(const struct reseal *change, int result)
{
    if (result == -E2BIG)
        return FAIL(change->fault, FAULT_OTHER,
                    "the file has no room for another person's seals; run 'rtnfs rekey', or if %d "
                    "people have sealed ranges of it, copy it to a new file",
                    SEAL_MARKS_MAX);
    return result == -EMSGSIZE ? refuse_size(change) : result;
}

static int plan_list(const struct reseal *change, const struct view *view, struct span list,
                     struct writer *out)
{
    extensions_copy_unsealed(list, out);
    TRY(reseal_plan(change, view, list, out));
    return writer_end(out) < 0 ? refuse_size(change) : 0;
}

int reseal_check(struct object *object, const struct reseal *change)
{
    SCOPED(view_close) struct view view = view_of(object);
    struct sealed_key key;
    struct span list;

    TRY(load(&view, &list));
    if (change->verb != RESEAL_SEAL && !find_concerned(change, &view, list, false, &key))
        return 0;
    if (change->objection)
        return FAIL(change->fault, FAULT_USAGE, "%s", change->objection);
    AUTO_FREE uint8_t *scratch = malloc((size_t)2 * EXTENSIONS_BYTES_MAX);
    struct header header;

    if (!scratch)
        return -ENOMEM;
    struct writer out = writer_of(scratch, EXTENSIONS_BYTES_MAX);
    struct writer declared = writer_of(scratch + EXTENSIONS_BYTES_MAX, EXTENSIONS_BYTES_MAX);

    TRY(keyring_refresh(object->volume->keyring));
    TRY(fetch_current(&view, INT64_MIN, &(struct want){.kind = WANT_EXTENSIONS}, 1));
    TRY(view_extensions(&view, &list));
    TRY(plan_list(change, &view, list, &out));
    version_header(view.version, &header);
    TRY(explain_declaration(change, declaration_renew(object->volume->keyring, &header,
                                                      object->volume->principal, writer_span(&out),
                                                      &declared)));
    return 1;
}

static void store_list(struct edit *edit, struct page *page, size_t size)
{
    struct reader in = reader_of(span_of(page->data, size));
    struct sealed_key key;

    edit->header.has_sealed_ranges = sealed_next(&in, &key) > 0;
    edit_set_extensions(edit, page, size);
}

static int mark_finished(struct edit *edit, const void *argument)
{
    const struct converted *converted = argument;
    AUTO(page_release) struct page *page = NULL;
    uint8_t digest[DIGEST_BYTES];
    struct sealed_key key;
    struct span list;

    TRY(edit_extensions(edit, &list));
    TRY(sealed_digest(list, digest));
    /* Another command has been at work, and its blocks may need the keys that would go here. */
    if (memcmp(digest, converted->digest, DIGEST_BYTES) != 0)
        return -ERESTART;
    page = page_new(list.size);
    if (!page)
        return -ENOMEM;
    struct writer out = writer_of(page->data, page->size);

    extensions_copy_unsealed(list, &out);
    for (struct reader in = reader_of(list); sealed_next(&in, &key) > 0;) {
        if (key.first >= converted->first && key.end <= converted->end) {
            if (key.state == SEALED_FORMER || !key.number)
                continue;
            key.state = SEALED_DONE;
        }
        extensions_put_sealed(&out, &key);
    }
    store_list(edit, TAKE(page), out.size);
    return 0;
}

/* Returns 1 if there was a range to finish. */
static int finish_one(struct workers *workers, struct object *object, const struct reseal *change)
{
    SCOPED(view_close) struct view view = view_of(object);
    struct sealed_key key;
    struct span list;

    TRY(load(&view, &list));
    if (!find_concerned(change, &view, list, true, &key))
        return 0;
    struct converted converted = {key.first, .end = key.end};

    TRY(sealed_digest(list, converted.digest));
    TRY(convert_blocks(workers, &(struct conversion){object, key.first, key.end, 0, key.number}));
    TRY(txn_update(object, mark_finished, &converted));
    return 1;
}

static int finish_all(struct workers *workers, struct object *object, const struct reseal *change)
{
    for (unsigned rounds = 0;;) {
        int result = finish_one(workers, object, change);

        if (verdict_is_open(result) || result == -ERESTART)
            TRY(fetch_round(object, &rounds));
        else if (result <= 0)
            return result;
    }
}

static int list_new_keys(struct edit *edit, const void *argument)
{
    const struct reseal *change = argument;
    AUTO(page_release) struct page *page = page_new(EXTENSIONS_BYTES_MAX);
    struct sealed_key key;
    struct span list;

    if (!page)
        return -ENOMEM;
    struct writer out = writer_of(page->data, page->size);

    TRY(edit_extensions(edit, &list));
    if (find_concerned(change, edit->view, list, true, &key))
        return -ERESTART;
    TRY(plan_list(change, edit->view, list, &out));
    return explain_declaration(
        change, edit_set_seals(edit, edit->view->object->volume->principal, writer_span(&out)));
}

int reseal_apply(struct workers *workers, struct object *object, const struct reseal *change)
{
    int result = reseal_check(object, change);

    if (result <= 0)
        return result;
    result = -ERESTART;
    for (unsigned rounds = 0; result == -ERESTART;) {
        TRY(fetch_round(object, &rounds));
        TRY(finish_all(workers, object, change));
        result = txn_update(object, list_new_keys, change);
    }
    TRY(result);
    return finish_all(workers, object, change);
}

int reseal_scrub_log(struct store *store)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(store->client, 0);
    struct nfs_fh fh = object_handle(object_of(store->root));

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, &fh);
    nfs_setxattr(call, KEY_SCRUB, span_of(NULL, 0));
    return server_result(nfs_call_run(call));
}

static bool always(const struct workers *workers)
{
    (void)workers;
    return true;
}

static int finish_sealing(struct object *object)
{
    static const struct reseal everything = {RESEAL_GRANT, 0, .end = BLOCKS_MAX};
    SCOPED(workers_stop) struct workers workers = {.proceed = always};

    TRY(workers_start(&workers));
    TRY(finish_all(&workers, object, &everything));
    return workers.blocks_converted ? reseal_scrub_log(&object->volume->store) : 0;
}

void reseal_enable_inheritance(struct store *store)
{
    volume_of(store)->finish_sealing = finish_sealing;
}

/* Wraps are made in the order of the slots. */
static bool is_up_to_date(const struct sealed_key *key, const struct peer *slots, size_t count)
{
    struct reader wraps = reader_of(key->wraps);
    struct span wrap;

    for (size_t i = 0; i < count; i++)
        if (sealed_has_party(key, slots[i].principal) &&
            (reader_span(&wraps, SEALED_WRAP_BYTES, &wrap) < 0 ||
             memcmp(wrap.data, slots[i].public_key, PUBLIC_KEY_BYTES) != 0))
            return false;
    return !wraps.rest.size && key->state == SEALED_DONE;
}

int reseal_refresh(struct workers *workers, struct object *object)
{
    const struct volume *volume = object->volume;
    SCOPED(view_close) struct view view = view_of(object);
    AUTO_FREE struct peer *slots = NULL;
    struct sealed_key key;
    struct fault fault;
    struct span list;
    struct header header;
    struct peer own;
    uint64_t owner;
    size_t count;

    TRY(keyring_own_peer(volume->keyring, &own));
    TRY(keyring_peers(volume->keyring, &slots, &count));
    TRY(load(&view, &list));
    TRY(seal_owner_of(volume->principal, &owner));
    version_header(view.version, &header);
    for (struct reader in = reader_of(list); sealed_next(&in, &key) > 0;) {
        if (key.state == SEALED_FORMER || strcmp(key.owner, volume->principal) != 0 ||
            strcmp(key.owner, own.principal) != 0 || !sealed_is_mine(volume->keyring, &key) ||
            (is_up_to_date(&key, slots, count) && seal_marks_find(&header.seals, owner)))
            continue;
        int result = reseal_apply(
            workers, object, &(struct reseal){RESEAL_GRANT, key.first, key.end, .fault = &fault});

        if (result == -ECANCELED) {
            object_log_error(object, fault.text);
            return -EIO;
        }
        TRY(result);
    }
    return 0;
}

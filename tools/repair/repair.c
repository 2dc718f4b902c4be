/* The start of a run, which must work however damaged the root is. */
#include "tools/repair/state.h"

#include "client-module/volume/read/strays.h"
#include "client-module/volume/update/txn.h"
#include "client-module/volume/volume.h"
#include "format/stage.h"
#include "object/extensions.h"

/* Nothing can be noted under a damaged root, so the new one has this xattr until its loss is. */
#define RENEWED_XATTR "user.rtnfs-repair-unfinished"

enum {
    CACHE_BYTES = 64 << 20
};

static int probe_root(struct volume *volume, const char *name, struct stored_file *out)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(volume->store.client, 0);
    struct nfs_fh fh;

    if (!call)
        return -ENOMEM;
    nfs_putrootfh(call);
    nfs_lookup(call, EXPORT_NAME);
    nfs_lookup(call, name);
    nfs_getfh(call, &fh);
    TRY(server_result(nfs_call_run(call)));
    return stored_probe(volume, &fh, NULL, out);
}

struct header_search {
    struct volume *volume;
    const struct stored_file *root;
    bool has_children;
};

static int has_header(void *context, const char *stored)
{
    struct header_search *search = context;
    SCOPED(stored_clear) struct stored_file probe = {0};

    TRY(stored_probe(search->volume, &search->root->fh, stored, &probe));
    search->has_children = true;
    return probe.has_header;
}

static int renew_root(struct repair *repair, struct stored_file *root, struct fault *fault)
{
    const struct store_xattr mark = {.name = RENEWED_XATTR, .value = span_of_text("1")};
    struct header_search search = {repair->volume, root, false};
    int result = root->has_header ? 1 : stored_list(repair->volume, &root->fh, has_header, &search);

    TRY(result);
    if (result == 0 && search.has_children)
        return FAIL(fault, FAULT_INTEGRITY,
                    "nothing in the volume's root has a header, so a repair could save nothing; if "
                    "the volume was copied, copy it again with its xattrs (cp -a, rsync -X, "
                    "tar --xattrs)");
    result =
        stored_renew(repair->volume, root, keyring_facts(repair->volume->keyring).root_id, &mark);
    if (result == -EPERM)
        return FAIL(
            fault, FAULT_DENIED,
            "the volume's root is damaged, and is not yours; have its owner run the repair");
    return result;
}

static int unmark(struct edit *edit, const void *argument)
{
    const struct store_change change = {.xattr_count = 1,
                                        .xattrs = {{.name = RENEWED_XATTR, .remove = true}}};

    (void)argument;
    return change_apply(edit, &change);
}

static int note_renewal(struct repair *repair, const struct stored_file *root)
{
    const struct repair_event event = {REPAIR_REBUILT, "/", .losses = LOSS(NAMES) | LOSS(XATTRS)};
    struct span value;

    if (!stored_is_mine(repair->volume, root) ||
        extensions_xattr(root->version->meta.extensions, RENEWED_XATTR, &value) < 0)
        return 0;
    repair_tell(repair, &event);
    TRY(notes_record(repair, &event));
    return txn_update(object_of(repair->volume->store.root), unmark, NULL);
}

/* The store has no ledger, so that it can reach what has gone back. */
static int start(struct repair *repair, struct remote remote, const struct keyring *keyring,
                 struct published *published, struct stored_file *root, struct fault *fault)
{
    const struct store_settings settings = {.cache_bytes = CACHE_BYTES};
    const char *name = remote.volume_name;
    struct store *store;
    int result;

    TRY(volume_new(remote.client, keyring, &settings, &store));
    volume_of(store)->published = published;
    repair->volume = repair->quarantine.volume = repair->rescue.volume = volume_of(store);
    TRY(volume_greet(store, name, fault));
    result = probe_root(repair->volume, name, root);
    if (result == VERDICT_LATER_EPOCH)
        return FAIL(fault, FAULT_INTEGRITY,
                    "the key of the volume's root is later than the volume's record, so nothing "
                    "was changed; restore the newest " VOLUME_RECORD_NAME " on the server");
    return result;
}

static bool is_the_root(const struct repair *repair, const struct stored_file *root)
{
    return stored_is(root, keyring_facts(repair->volume->keyring).root_id, S_IFDIR);
}

static int adopt_root(struct repair *repair, const struct stored_file *root)
{
    struct object *object;

    TRY(stored_adopt(repair->volume, root, &object));
    repair->volume->store.root = &object->base;
    return 0;
}

/* Others may not write the root, and need both places for their own repairs. */
static int make_shared_directories(struct repair *repair)
{
    int result = quarantine_make_parent(&repair->quarantine);

    if (result == 0)
        result = rescue_make_lost_and_found(&repair->rescue);
    return result == -EACCES || result == -EPERM ? 0 : result;
}

int repair_volume(struct remote remote, const struct keyring *keyring, struct published *published,
                  struct repair_observer observer, struct fault *fault)
{
    SCOPED(repair_close)
    struct repair repair = {
        .observer = observer,
        .walker = WALKER(.ops = &examine_ops, &repair, .enters_once = true),
    };
    SCOPED(stored_clear) struct stored_file root = {0};

    TRY(start(&repair, remote, keyring, published, &root, fault));
    if (!is_the_root(&repair, &root))
        TRY(renew_root(&repair, &root, fault));
    TRY(adopt_root(&repair, &root));
    TRY(repair_report_failure(&repair, "/#" QUARANTINE_NAME, quarantine_open(&repair.quarantine)));
    TRY(repair_report_failure(&repair, "/#" QUARANTINE_NAME, notes_take_up(&repair)));
    TRY(repair_report_failure(&repair, "", note_renewal(&repair, &root)));
    TRY(seen_count(&repair, &root, "", CONDITION_SOUND));
    TRY(examine_add_tree(&repair, object_of(repair.volume->store.root), ""));
    TRY(resolve_all(&repair));
    return repair.met_others ? repair_report_failure(&repair, "", make_shared_directories(&repair))
                             : 0;
}

int repair_count_held(struct store *store, uint64_t *count)
{
    return quarantine_count_held(volume_of(store), count);
}

int repair_discard(struct remote remote, const struct keyring *keyring, struct published *published,
                   uint64_t *count, struct fault *fault)
{
    SCOPED(repair_close) struct repair repair = {.walker = WALKER()};
    SCOPED(stored_clear) struct stored_file root = {0};
    int result = -EINPROGRESS;

    *count = 0;
    TRY(start(&repair, remote, keyring, published, &root, fault));
    if (is_the_root(&repair, &root)) {
        TRY(adopt_root(&repair, &root));
        TRY(quarantine_open(&repair.quarantine));
        result = quarantine_discard(&repair.quarantine, count);
    }
    if (result == -EINPROGRESS)
        return FAIL(fault, FAULT_OTHER,
                    "a repair is not finished, so nothing was discarded; run 'rtnfs verify "
                    "--repair' first");
    if (result == -EACCES)
        return FAIL(fault, FAULT_DENIED,
                    "some originals are not yours to delete; ask the server's administrator to "
                    "remove them from the volume's directory " QUARANTINE_NAME);
    return result;
}

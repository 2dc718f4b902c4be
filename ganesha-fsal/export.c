#include "ganesha-fsal/export.h"

#include "format/header.h"
#include "ganesha-fsal/below_xattr.h"
#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/lease/writers.h"
#include "ganesha-fsal/manage/socket.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/reserved.h"
#include "ganesha-fsal/rights/reach.h"
#include "ganesha-fsal/snapshot/handles.h"
#include "ganesha-fsal/snapshot/keeper.h"
#include "ganesha-fsal/transaction/create.h"
#include "ganesha-fsal/wire.h"

#include <mdcache_ext.h>

#define PROBE_KEY "rtnfs.probe"

enum {
    NEARLY_FULL_BYTES = 64 * 1024
};

#define EXPORT_BELOW(export, method, ...)                                                          \
    BELOW((export)->sub_export->exp_ops.method((export)->sub_export, ##__VA_ARGS__))

static void rtp_release(struct fsal_export *export)
{
    struct fsal_export *sub = export->sub_export;
    struct fsal_module *sub_module = sub->fsal;
    struct rtp_export *own = container_of(export, struct rtp_export, base);
    struct fsal_export *current = op_ctx->fsal_export;

    keeper_stop(own->keeper);
    manager_stop(own->manager);
    op_ctx->fsal_export = export;
    history_free_all();
    journal_close(own->journal);
    handle_release(own->temp_dir);
    op_ctx->fsal_export = sub;
    sub->exp_ops.release(sub);
    op_ctx->fsal_export = current;
    fsal_put(sub_module);
    free_export_ops(export);
    gsh_free(own);
}

static void rtp_prepare_unexport(struct fsal_export *export)
{
    struct rtp_export *own = container_of(export, struct rtp_export, base);

    keeper_stop(TAKE(own->keeper));
    manager_stop(TAKE(own->manager));
    /* FSAL_CEPH would drop its connection, and so leave its session to block others for minutes. */
    if (!on_ceph())
        EXPORT_BELOW(export, prepare_unexport);
}

static fsal_status_t wrap(fsal_status_t status, struct fsal_obj_handle **handle)
{
    *handle = FSAL_IS_ERROR(status) ? NULL : &handle_new(*handle)->base;
    return status;
}

static fsal_status_t rtp_lookup_path(struct fsal_export *export, const char *path,
                                     struct fsal_obj_handle **out, struct fsal_attrlist *attrs)
{
    return wrap(EXPORT_BELOW(export, lookup_path, path, out, attrs), out);
}

/* CephFS finds a removed file until it has purged it. MDCACHE never asks for one that is open. */
static bool is_stale(struct handle *handle)
{
    return on_ceph() && (handle_is_snapshot(handle) || below_is_removed(handle));
}

static bool is_past(const struct gsh_buffdesc *untagged)
{
    return past_handle_is_wire(span_of(untagged->addr, untagged->len));
}

static fsal_status_t rtp_create_handle(struct fsal_export *export, struct gsh_buffdesc *host,
                                       struct fsal_obj_handle **out, struct fsal_attrlist *attrs)
{
    struct gsh_buffdesc bare = *host;
    struct request *request;

    wire_untag(&bare);
    *out = NULL;
    if (is_past(&bare))
        return status_of(past_handle_from_wire(span_of(bare.addr, bare.len), attrs, out));
    fsal_status_t status = wrap(EXPORT_BELOW(export, create_handle, &bare, out, attrs), out);

    if (*out && !handle_is_export_root(handle_of(*out)) && request_current(&request) == 0)
        handle_of(*out)->volume = request->volume;
    if (*out && is_stale(handle_of(*out))) {
        handle_release(handle_of(TAKE(*out)));
        return status_of(-ESTALE);
    }
    return status.major == ERR_FSAL_NOENT ? status_of(-ESTALE) : status;
}

static int enter(struct gsh_buffdesc *wire)
{
    const size_t whole = wire->len;
    struct members *volume;

    TRY(request_admit());
    TRY(wire_decode(wire, &volume));
    int result = volume ? request_enter(volume) : 0;

    TRY(result == -ENODATA || result == -ENOTSUP ? -EIO : result);
    if (!volume || request_only_lets_go() || is_past(wire))
        return 0;
    result = reach_check_wire(span_of(wire->addr, wire->len), wire->len < whole);
    return result == -EACCES ? -EPERM : result; /* a client takes the first for its removal */
}

/* Every PUTFH comes here, even when MDCACHE could answer all that follows by itself. */
static fsal_status_t rtp_wire_to_host(struct fsal_export *export, fsal_digesttype_t type,
                                      struct gsh_buffdesc *wire, int flags)
{
    const int result = enter(wire);

    return result < 0 || is_past(wire) ? status_of(result)
                                       : EXPORT_BELOW(export, wire_to_host, type, wire, flags);
}

static fsal_status_t rtp_host_to_key(struct fsal_export *export, struct gsh_buffdesc *host)
{
    wire_untag(host);
    return is_past(host) ? status_of(0) : EXPORT_BELOW(export, host_to_key, host);
}

static fsal_status_t rtp_dynamic_info(struct fsal_export *export, struct fsal_obj_handle *object,
                                      fsal_dynamicfsinfo_t *info)
{
    const struct handle *any =
        past_handle_is(object) ? export_current()->temp_dir : handle_of(object);
    fsal_status_t status = EXPORT_BELOW(export, get_fs_dynamic_info, any->sub, info);

    if (!FSAL_IS_ERROR(status)) {
        const uint64_t withheld =
            disk_withheld_bytes(journal_disk(journal_current()), info->total_bytes);

        info->avail_bytes -= MIN(info->avail_bytes, withheld);
    }
    return status;
}

static struct state_t *rtp_alloc_state(struct fsal_export *export, enum state_type type,
                                       struct state_t *related)
{
    return EXPORT_BELOW(export, alloc_state, type, related);
}

static void set_methods(struct export_ops *methods)
{
    methods->release = rtp_release;
    methods->prepare_unexport = rtp_prepare_unexport;
    methods->lookup_path = rtp_lookup_path;
    methods->create_handle = rtp_create_handle;
    methods->wire_to_host = rtp_wire_to_host;
    methods->host_to_key = rtp_host_to_key;
    methods->get_fs_dynamic_info = rtp_dynamic_info;
    methods->alloc_state = rtp_alloc_state;
    compat_set_methods(methods);
}

/* Ganesha's default methods answer every question about limits and features from this. */
static void inherit_features(struct fsal_staticfsinfo_t *own, const struct fsal_staticfsinfo_t *sub)
{
    *own = *sub;
    own->supported_attrs |= ATTR4_XATTR;
    own->xattr_support = true;
    own->symlink_support = false;
    own->delegations = 0;
    own->pnfs_mds = false;
    own->pnfs_ds = false;
    compat_set_features(own);
}

static bool is_nearly_full(struct handle *root)
{
    fsal_dynamicfsinfo_t info;

    return below_space(root, &info) == 0 &&
           (info.avail_bytes < NEARLY_FULL_BYTES || (info.total_files && info.avail_files < 8));
}

static int probe_xattrs(struct handle *root)
{
    uint8_t value[HEADER_BYTES_MAX];

    memset(value, 0xff, sizeof value);
    int result = below_xattr_set(root, PROBE_KEY, span_of(value, sizeof value), SETXATTR4_EITHER);
    if (result == 0)
        return below_xattr_remove(root, PROBE_KEY);
    /* ENOSPC also means "too long". A full export must start, or nobody could delete anything. */
    return result == -EDQUOT || (result == -ENOSPC && is_nearly_full(root)) ? 0 : result;
}

static int recover_export(struct rtp_export *export, struct handle *root, const char *journal,
                          struct fault *fault)
{
    AUTO_FREE char *folder = realpath(journal, NULL);
    int result = temp_dir_open(root, &export->temp_dir);

    if (result == 0) {
        TRY(journal_open(folder ? folder : journal, root, &export->journal, fault));
        result = temp_dir_sweep() ?: writers_load() ?: wire_open(root);
    }
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot prepare %s/" TEMP_DIR_NAME ": %s; check its disk",
                    CTX_FULLPATH(op_ctx), strerror(-result));
    return 0;
}

/* Fatal, because Ganesha would otherwise carry on without the export and look healthy. */
static void open_root(struct rtp_export *export, const char *journal)
{
    struct fault fault;
    const char *path = CTX_FULLPATH(op_ctx);
    struct fsal_obj_handle *found = NULL;
    int result = result_of(rtp_lookup_path(&export->base, path, &found, NULL));

    if (result < 0) {
        LogFatal(COMPONENT_FSAL, "cannot open the export %s: %s; check its Path", path,
                 strerror(-result));
        return;
    }
    AUTO(handle_release) struct handle *root = handle_of(found);
    export->root = handle_key(root);
    result = probe_xattrs(root);
    if (result < 0)
        LogFatal(COMPONENT_FSAL,
                 "the export %s cannot hold a user xattr of %d bytes: %s; "
                 "move it to a file system that can, such as ext4 with 4 KiB blocks or XFS",
                 path, HEADER_BYTES_MAX, strerror(-result));
    else if (recover_export(export, root, journal, &fault) < 0)
        LogFatal(COMPONENT_FSAL, "%s", fault.text);
}

/* Transactions make and remove names below MDCACHE, which would go on answering with old ones. */
static void require_uncached_names(void)
{
    if (mdcache_param.dir.avl_chunk != 0)
        LogFatal(COMPONENT_FSAL, "FSAL RTP cannot work while Ganesha caches directory listings; "
                                 "put Dir_Chunk = 0; in the last MDCACHE block");
}

static struct config_item sub_items[] = {
    CONF_ITEM_STR("name", 1, 10, NULL, subfsal_args, name),
    CONFIG_EOL,
};

struct settings {
    struct subfsal_args sub;
    char *journal;
    char *control;
    char *quota;
    struct limits limits;
};

static struct config_item own_items[] = {
    CONF_ITEM_NOOP("name"),
    CONF_MAND_STR("Journal", 1, MAXPATHLEN, NULL, settings, journal),
    CONF_ITEM_STR("Control", 1, MAXPATHLEN, NULL, settings, control),
    CONF_ITEM_STR("Quota", 1, QUOTA_TEXT_BYTES, NULL, settings, quota),
    CONF_ITEM_UI32("Volumes_Per_User", 0, PER_USER_MAX, VOLUMES_PER_USER_DEFAULT, settings,
                   limits.volumes_per_user),
    CONF_ITEM_UI32("Opens_Per_User", 1, PER_USER_MAX, OPENS_PER_USER_DEFAULT, settings,
                   limits.opens_per_user),
    CONF_ITEM_UI32("Locks_Per_User", 1, PER_USER_MAX, LOCKS_PER_USER_DEFAULT, settings,
                   limits.locks_per_user),
    CONF_RELAX_BLOCK("FSAL", sub_items, noop_conf_init, subfsal_commit, settings, sub),
    CONFIG_EOL,
};

static struct config_block own_block = {
    .dbus_interface_name = "org.ganesha.nfsd.config.fsal.rtp-export%d",
    .blk_desc = {.name = "FSAL",
                 .type = CONFIG_BLOCK,
                 .u.blk = {.init = noop_conf_init,
                           .params = own_items,
                           .commit = noop_conf_commit}},
};

static void settings_clear(struct settings *settings)
{
    gsh_free(settings->sub.name);
    gsh_free(settings->journal);
    gsh_free(settings->control);
    gsh_free(settings->quota);
}

/* Reads the export's block, and gives a reference to the FSAL below. */
static struct fsal_module *find_sub_module(void *block, struct config_error_type *errors,
                                           struct settings *settings)
{
    int failed = load_config_from_node(block, &own_block, settings, true, errors);
    struct fsal_module *sub =
        !failed && settings->sub.name ? lookup_fsal(settings->sub.name) : NULL;

    if (!sub)
        LogCrit(COMPONENT_FSAL,
                "FSAL RTP lacks its log or the FSAL below it; "
                "write FSAL { Name = RTP; Journal = \"FOLDER\"; FSAL { Name = VFS; } }");
    return sub;
}

fsal_status_t export_create(struct fsal_module *module, void *block,
                            struct config_error_type *errors, const struct fsal_up_vector *up)
{
    SCOPED(settings_clear) struct settings settings = {0};
    struct fsal_module *sub = find_sub_module(block, errors, &settings);

    if (!sub)
        return status_of(-EINVAL);
    require_uncached_names();
    if (quota_parse(settings.quota ?: "none", &settings.limits.quota) < 0)
        LogFatal(COMPONENT_FSAL,
                 "FSAL RTP's Quota cannot be '%s'; give, in quotes, " QUOTA_EXPECTED,
                 settings.quota);
    fsal_status_t status = sub->m_ops.create_export(sub, settings.sub.fsal_node, errors, up);
    /* Parsing the block took another reference, which is the one that the export keeps. */
    fsal_put(sub);
    if (FSAL_IS_ERROR(status))
        return status;

    struct rtp_export *export = gsh_calloc(1, sizeof *export);
    fsal_export_init(&export->base);
    set_methods(&export->base.exp_ops);
    export->base.fsal = module;
    export->base.up_ops = up;
    export->on_ceph = strcasecmp(sub->name, "CEPH") == 0;
    export->limits = settings.limits;
    fsal_export_stack(op_ctx->fsal_export, &export->base);
    op_ctx->fsal_export = &export->base;

    inherit_features(&module->fs_info, &sub->fs_info);
    open_root(export, settings.journal);
    export->manager = manager_start(settings.control ?: settings.journal);
    if (keeper_start(&export->keeper) < 0)
        LogFatal(COMPONENT_FSAL, "cannot start the thread for snapshots; check `ulimit -u`");
    request_restrict_export(export->base.export_id);
    return status;
}

fsal_status_t export_update(struct fsal_module *module, void *block,
                            struct config_error_type *errors, struct fsal_export *original,
                            struct fsal_module *above)
{
    SCOPED(settings_clear) struct settings settings = {0};
    fsal_status_t status = update_export(module, block, errors, original, above);

    if (FSAL_IS_ERROR(status))
        return status;
    struct fsal_module *sub = find_sub_module(block, errors, &settings);
    if (!sub)
        return status_of(-EINVAL);
    status =
        sub->m_ops.update_export(sub, settings.sub.fsal_node, errors, original->sub_export, module);
    /* Both the look-up's reference and the parser's: the export has its own already. */
    fsal_put(sub);
    fsal_put(sub);
    return status;
}

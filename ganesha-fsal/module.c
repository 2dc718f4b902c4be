/* What Ganesha runs when it loads and unloads libfsalrtp.so. */
#include "common/log.h"
#include "common/text.h"
#include "ganesha-fsal/export.h"
#include "ganesha-fsal/methods/methods.h"
#include "ganesha-fsal/request.h"
#include "ganesha-fsal/snapshot/handles.h"
#include "policy/protocol.h"

static struct fsal_module module;

/* Without either, the export would look healthy and enforce less than it should. */
static void require_path(const char *variable, const char *part, mode_t type, const char *what)
{
    const char *value = getenv(variable);
    char path[PATH_MAX];
    struct stat status;

    if (!value || !*value)
        LogFatal(COMPONENT_FSAL,
                 "FSAL RTP needs %s; name it in %s in Ganesha's environment (docs/guide/sites.md)",
                 what, variable);
    else if (text_format(path, sizeof path, "%s%s", value, part) < 0 || stat(path, &status) ||
             (status.st_mode & S_IFMT) != type)
        LogFatal(COMPONENT_FSAL,
                 "%s names %s, which is not %s; correct it, or run 'rtnfs server start' first",
                 variable, value, what);
}

static void log_to_ganesha(enum log_level level, const char *line)
{
    (void)level;
    LogWarn(COMPONENT_FSAL, "%s", line);
}

MODULE_INIT static void load(void)
{
    if (!request_find_hook())
        LogFatal(COMPONENT_FSAL, "FSAL RTP needs the librtnfs-hook.so of its own version; "
                                 "start Ganesha with that in LD_PRELOAD");
    require_path("RTNFS_USERS", "", S_IFREG, "the server's table of users");
    require_path("RTNFS_POLICY", "/" POLICY_STATE, S_IFDIR, "the server's policy folder");
    if (register_fsal(&module, "RTP", FSAL_MAJOR_VERSION, FSAL_MINOR_VERSION, FSAL_ID_NO_PNFS))
        return;
    module.m_ops.create_export = export_create;
    module.m_ops.update_export = export_update;

    fsal_default_obj_ops_init(&handle_methods);
    methods_add_handle(&handle_methods);
    methods_add_directory(&handle_methods);
    methods_add_file(&handle_methods);
    methods_add_xattr(&handle_methods);
    past_handles_init();
    log_set_sink(log_to_ganesha);
}

MODULE_FINI static void unload(void)
{
    if (module.name)
        unregister_fsal(&module);
}

/* What Ganesha runs when it loads and unloads libfsalrtp.so. */
#include "ganesha-fsal/export.h"
#include "ganesha-fsal/methods/methods.h"
#include "ganesha-fsal/request.h"

static struct fsal_module module;

MODULE_INIT static void load(void)
{
    if (!request_find_hook())
        LogFatal(COMPONENT_FSAL, "FSAL RTP needs the librtnfs-hook.so of its own version; "
                                 "start Ganesha with that in LD_PRELOAD");
    if (register_fsal(&module, "RTP", FSAL_MAJOR_VERSION, FSAL_MINOR_VERSION, FSAL_ID_NO_PNFS))
        return;
    module.m_ops.create_export = export_create;
    module.m_ops.update_export = export_update;

    fsal_default_obj_ops_init(&handle_methods);
    methods_add_handle(&handle_methods);
    methods_add_directory(&handle_methods);
    methods_add_file(&handle_methods);
    methods_add_xattr(&handle_methods);
}

MODULE_FINI static void unload(void)
{
    if (module.name)
        unregister_fsal(&module);
}

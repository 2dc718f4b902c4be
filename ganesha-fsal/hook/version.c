/*
 * Stops any Ganesha but the one that the hook was built for, before its main() runs. The hook and
 * FSAL_RTP reach into structures that change with each version, and with its build settings.
 */
#include "ganesha-fsal/compat.h"

#include "ganesha-fsal/hook/version.h"

#include <dlfcn.h>
#include <link.h>

struct library {
    const char *stem;
    const char *version; /* the rest of its name, or NULL if it is not loaded */
};

static int match(struct dl_phdr_info *loaded, size_t size, void *argument)
{
    struct library *library = argument;
    const char *name = basename(loaded->dlpi_name);

    (void)size;
    if (strncmp(name, library->stem, strlen(library->stem)) == 0)
        library->version = name + strlen(library->stem);
    return library->version != NULL;
}

static const char *loaded_version(const char *stem)
{
    struct library library = {stem, NULL};

    dl_iterate_phdr(match, &library);
    return library.version;
}

static bool layout_matches(void)
{
    const ElfW(Sym) *symbol = NULL;
    Dl_info info;

    return dladdr1(&nfs_param, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol &&
           symbol->st_size == sizeof nfs_param;
}

/* Ganesha's log is not open yet. The line has the form by which `rtnfs server` finds it. */
_Noreturn static void refuse(const char *part, const char *built_for, const char *found)
{
    dprintf(STDERR_FILENO,
            "librtnfs-hook.so :FSAL :FATAL :rtnfs was built for %s %s, but this one is %s; "
            "install the rtnfs-server package that goes with it, or build rtnfs again\n",
            part, built_for, found);
    _exit(EXIT_FAILURE);
}

static void require(const char *part, const char *built_for, const char *found)
{
    if (!found || strcmp(found, built_for) != 0)
        refuse(part, built_for, found ? found : "of an unknown version");
}

static bool is_ganesha;

bool version_is_ganesha(void)
{
    return is_ganesha;
}

void version_check(void)
{
    const char *ganesha = loaded_version("libganesha_nfsd.so.");

    if (!ganesha && strcmp(program_invocation_short_name, "ganesha.nfsd") != 0)
        return;
    require("Ganesha", GANESHA_RELEASE, ganesha);
    require("ntirpc", NTIRPC_RELEASE, loaded_version("libntirpc.so."));
    if (!layout_matches())
        refuse("Debian's Ganesha", GANESHA_RELEASE, "built with other settings");
    is_ganesha = true;
}

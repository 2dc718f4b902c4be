/* Preloaded into Ganesha in sanitizer builds, whose runtimes abort on its RTLD_DEEPBIND. */
#include <dlfcn.h>

void *dlopen(const char *file, int mode)
{
    __typeof__(dlopen) *next = dlsym(RTLD_NEXT, "dlopen");

    return next(file, mode & ~RTLD_DEEPBIND);
}

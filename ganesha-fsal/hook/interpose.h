/* The hook is preloaded, and works by standing in for functions that Ganesha and ntirpc call. */
#pragma once

#include <dlfcn.h>

#define EXPORTED __attribute__((visibility("default")))

/*
 * The definition that ours hides. It is looked up once for each place of use. Also the only way to
 * ntirpc's svcerr_* and xdr_* functions: the loader would bind the C library's obsolete namesakes.
 */
#define NEXT(function)                                                                             \
    ({                                                                                             \
        static void *_Atomic next_;                                                                \
        if (!next_)                                                                                \
            next_ = dlsym(RTLD_NEXT, #function);                                                   \
        (__typeof__(function) *)next_;                                                             \
    })

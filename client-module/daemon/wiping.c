#include "client-module/daemon/wiping.h"

#include "common/buffer.h"

#include <malloc.h>
#include <stdbool.h>
#include <string.h>

static bool wiping;

void wiping_start(void)
{
    wiping = true;
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

void libc_free(void *memory) __asm__("__libc_free");
void *libc_realloc(void *memory, size_t size) __asm__("__libc_realloc");

__attribute__((visibility("default"))) void free(void *ptr)
{
    if (wiping && ptr)
        explicit_bzero(ptr, malloc_usable_size(ptr));
    libc_free(ptr);
}

void free_public(void *memory)
{
    libc_free(memory);
}

__attribute__((visibility("default"))) void *realloc(void *ptr, size_t size)
{
    size_t room = wiping && ptr ? malloc_usable_size(ptr) : 0;
    void *moved;

    if (!room)
        return libc_realloc(ptr, size);
    if (size && size <= room)
        return ptr;
    moved = size ? malloc(size) : NULL;
    if (moved)
        memcpy(moved, ptr, room);
    if (moved || !size)
        free(ptr);
    return moved;
}

#endif

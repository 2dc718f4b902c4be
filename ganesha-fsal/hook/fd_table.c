#include "ganesha-fsal/hook/fd_table.h"

#include <stdatomic.h>
#include <stdlib.h>

void *fd_table_find(struct fd_table *table, int fd, size_t item_size)
{
    char *chunk = fd < 0 ? NULL : table->chunks[fd / FD_TABLE_CHUNK_ITEMS];

    return chunk ? chunk + fd % FD_TABLE_CHUNK_ITEMS * item_size : NULL;
}

void *fd_table_get(struct fd_table *table, int fd, size_t item_size)
{
    char *_Atomic *place = &table->chunks[fd / FD_TABLE_CHUNK_ITEMS];

    if (!*place) {
        char *chunk = calloc(FD_TABLE_CHUNK_ITEMS, item_size);
        char *none = NULL;

        if (!chunk)
            abort();
        if (!atomic_compare_exchange_strong(place, &none, chunk))
            free(chunk);
    }
    return fd_table_find(table, fd, item_size);
}

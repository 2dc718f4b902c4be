#include "ganesha-fsal/usage/census.h"

#include <sys/param.h>
#include <uthash.h>

struct linked_file {
    uint64_t inode;
    UT_hash_handle hh;
};

static void add(struct census *census, struct charge charge)
{
    charge_add(&census->sum, charge);
    census->sum.bytes = MIN(census->sum.bytes, QUOTA_NONE);
}

void census_add_directory(struct census *census)
{
    add(census, (struct charge){CHARGE_INODE_BYTES, 0});
}

int census_add_file(struct census *census, uint64_t inode, uint64_t links, int64_t bytes)
{
    struct linked_file *file;

    HASH_FIND(hh, census->linked, &inode, sizeof inode, file);
    add(census, file ? (struct charge){CHARGE_NAME_BYTES, 0} : (struct charge){bytes, 1});
    if (file || links < 2)
        return 0;
    AUTO_FREE struct linked_file *first = calloc(1, sizeof *first);

    if (!first)
        return -ENOMEM;
    first->inode = inode;
    HASH_ADD(hh, census->linked, inode, sizeof inode, first);
    return first->hh.tbl && TAKE(first) ? 0 : -ENOMEM;
}

void census_clear(struct census *census)
{
    struct linked_file *file = census->linked;

    HASH_CLEAR(hh, census->linked);
    for (struct linked_file *next; file; file = next) {
        next = file->hh.next;
        free(file);
    }
}

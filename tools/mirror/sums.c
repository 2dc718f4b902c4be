#include "tools/mirror/sums.h"

#include "common/files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

enum {
    SUM_BYTES = sizeof(XXH128_hash_t)
};

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, SUM_BYTES);
}

int sums_open(int staged, struct sums *out)
{
    struct stat status;

    *out = (struct sums){
        .fd = openat(staged, "sums", O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600)};
    if (out->fd < 0 || fstat(out->fd, &status) ||
        ftruncate(out->fd, status.st_size / SUM_BYTES * SUM_BYTES))
        return -errno;
    out->earlier = malloc(status.st_size + 1);
    TRY(out->earlier ? fd_read_all(out->fd, out->earlier, status.st_size, &out->count) : -ENOMEM);
    out->count /= SUM_BYTES;
    qsort(out->earlier, out->count, SUM_BYTES, compare);
    return 0;
}

void sums_close(struct sums *sums)
{
    close_scoped(&sums->fd);
    free(sums->earlier);
    *sums = (struct sums){.fd = -1};
}

uint64_t sums_seed(uint64_t place, struct span entries)
{
    return XXH3_64bits_withSeed(entries.data, entries.size, place);
}

int sums_add(const struct sums *sums, uint64_t seed, struct span blocks)
{
    const XXH128_hash_t sum = XXH3_128bits_withSeed(blocks.data, blocks.size, seed);

    return fd_write_all(sums->fd, span_of(&sum, sizeof sum));
}

bool sums_have(const struct sums *sums, uint64_t seed, struct span blocks)
{
    const XXH128_hash_t sum = XXH3_128bits_withSeed(blocks.data, blocks.size, seed);

    return bsearch(&sum, sums->earlier, sums->count, SUM_BYTES, compare);
}

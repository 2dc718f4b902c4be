#include "keymgmt/stretch.h"

#include "common/files.h"
#include "keymgmt/primitive.h"

#include <argon2.h>
#include <string.h>
#include <sys/mman.h>
#include <uninorm.h>
#include <unistr.h>

enum {
    NFC_GROWTH_MAX = 3,   /* in UTF-8, by Unicode's stability policy */
    KIB_PER_LANE_MIN = 8, /* RFC 9106 section 3.1 */
};

/* The second recommended option of RFC 9106 section 4. */
int stretch_choose(struct stretch *out)
{
    *out = (struct stretch){.memory_kib = 64 * 1024, .passes = 3, .lanes = 4};
    return random_fill(out->salt, sizeof out->salt);
}

void stretch_encode(const struct stretch *stretch, struct writer *out)
{
    writer_u32(out, stretch->memory_kib);
    writer_u32(out, stretch->passes);
    writer_u32(out, stretch->lanes);
    writer_copy(out, stretch->salt, sizeof stretch->salt);
}

int stretch_decode(struct reader *in, struct stretch *out)
{
    TRY(reader_u32(in, &out->memory_kib));
    TRY(reader_u32(in, &out->passes));
    TRY(reader_u32(in, &out->lanes));
    if (out->lanes < 1 || out->lanes > STRETCH_LANES_MAX || out->passes < 1 ||
        out->passes > STRETCH_PASSES_MAX || out->memory_kib < KIB_PER_LANE_MIN * out->lanes ||
        out->memory_kib > STRETCH_MEMORY_KIB_MAX)
        return -EBADMSG;
    return reader_copy(in, out->salt, sizeof out->salt);
}

static int normalise(struct span text, struct secret **out)
{
    size_t size = NFC_GROWTH_MAX * text.size + 1;
    AUTO_SECRET struct secret *normal = secret_new(size);

    if (u8_check(text.data, text.size))
        return -EILSEQ;
    /* The result always fits, so it never moves to ordinary memory. */
    if (!normal || !u8_normalize(UNINORM_NFC, text.data, text.size, secret_bytes(normal), &size))
        return -ENOMEM;
    secret_shorten(normal, size);
    *out = TAKE(normal);
    return 0;
}

/* Too large to lock. A mapping of its own stays out of core dumps, and is gone afterwards. */
static int map_work_area(uint8_t **memory, size_t size)
{
    void *area = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    *memory = NULL;
    if (area == MAP_FAILED)
        return ARGON2_MEMORY_ALLOCATION_ERROR;
    if (madvise(area, size, MADV_DONTDUMP)) {
        munmap(area, size);
        return ARGON2_MEMORY_ALLOCATION_ERROR;
    }
    (void)madvise(area, size, MADV_HUGEPAGE); /* only saves time */
    *memory = area;
    return ARGON2_OK;
}

static void unmap_work_area(uint8_t *memory, size_t size)
{
    explicit_bzero(memory, size);
    munmap(memory, size);
}

int stretch_passphrase(const struct stretch *stretch, const struct secret *passphrase,
                       struct secret **out)
{
    AUTO_SECRET struct secret *key = secret_new(KEY_BYTES);
    AUTO_SECRET struct secret *normal = NULL;

    if (!key)
        return -ENOMEM;
    TRY(normalise(secret_span(passphrase), &normal));

    argon2_context context = {
        .out = secret_bytes(key),
        .outlen = KEY_BYTES,
        .pwd = secret_bytes(normal),
        .pwdlen = secret_span(normal).size,
        .salt = (uint8_t *)stretch->salt,
        .saltlen = sizeof stretch->salt,
        .t_cost = stretch->passes,
        .m_cost = stretch->memory_kib,
        .lanes = stretch->lanes,
        .threads = stretch->lanes,
        .version = ARGON2_VERSION_13,
        .allocate_cbk = map_work_area,
        .free_cbk = unmap_work_area,
    };
    if (argon2id_ctx(&context) != ARGON2_OK)
        return -ENOMEM;
    *out = TAKE(key);
    return 0;
}

#include "keymgmt/secret.h"

#include "common/files.h"

#include <assert.h>
#include <openssl/crypto.h>
#include <string.h>
#include <sys/mman.h>

enum {
    HEAP_BYTES = 1024 * 1024, /* an eighth of the usual limit on locked memory */
    HEAP_UNIT_BYTES = 32,
};

struct secret {
    size_t size;
    uint8_t *bytes; /* in OpenSSL's secure heap */
};

/* Where the secure heap starts. OpenSSL cannot lock it again after a fork, so we do. */
static void *heap;

static void make_heap(void)
{
    if (!CRYPTO_secure_malloc_init(HEAP_BYTES, HEAP_UNIT_BYTES))
        return;
    heap = OPENSSL_secure_malloc(HEAP_BYTES);
    OPENSSL_secure_free(heap);
}

int secret_init(struct fault *fault)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_heap);
    if (!heap)
        return FAIL(fault, FAULT_OTHER, "cannot set memory aside for keys; free some memory");
    /* Not mlock, which sanitizers replace with a function that does nothing. */
    if (mlock2(heap, HEAP_BYTES, MLOCK_ONFAULT) || madvise(heap, HEAP_BYTES, MADV_DONTDUMP))
        return FAIL(fault, FAULT_OTHER,
                    "cannot lock memory for keys: %s; raise 'ulimit -l' to at least %d",
                    strerror(errno), HEAP_BYTES / 1024);
    return 0;
}

struct secret *secret_new(size_t size)
{
    AUTO_FREE struct secret *secret = malloc(sizeof *secret);

    assert(heap); /* without it, OpenSSL would hand out ordinary memory */
    if (!secret)
        return NULL;
    secret->size = size;
    secret->bytes = OPENSSL_secure_zalloc(size ? size : 1);
    return secret->bytes ? TAKE(secret) : NULL;
}

struct secret *secret_copy(struct span bytes)
{
    struct secret *secret = secret_new(bytes.size);

    if (secret && bytes.size)
        memcpy(secret->bytes, bytes.data, bytes.size);
    return secret;
}

struct secret *secret_random(size_t size)
{
    AUTO_SECRET struct secret *secret = secret_new(size);

    return secret && random_fill(secret->bytes, size) == 0 ? TAKE(secret) : NULL;
}

void secret_free(struct secret *secret)
{
    if (!secret)
        return;
    OPENSSL_secure_clear_free(secret->bytes, secret->size);
    free(secret);
}

uint8_t *secret_bytes(struct secret *secret)
{
    return secret->bytes;
}

struct span secret_span(const struct secret *secret)
{
    return span_of(secret->bytes, secret->size);
}

void secret_shorten(struct secret *secret, size_t size)
{
    assert(size <= secret->size);
    OPENSSL_cleanse(secret->bytes + size, secret->size - size);
    secret->size = size;
}

bool secret_equal(const struct secret *a, const struct secret *b)
{
    return a->size == b->size && CRYPTO_memcmp(a->bytes, b->bytes, a->size) == 0;
}

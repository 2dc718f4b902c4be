/* What a keyring does with its epoch keys. */
#include "common/files.h"
#include "keymgmt/derive.h"
#include "keymgmt/ring.h"

#include <string.h>

enum {
    CACHED_KEYS = 256 /* one for each value of a wrapped key's first byte */
};

/* Unwrapping costs more than all the rest of a small read. */
struct cached_key {
    uint32_t epoch; /* zero if unused */
    bool is_bound;
    uint8_t object_id[OBJECT_ID_BYTES];
    uint8_t wrapped[WRAPPED_KEY_BYTES];
    uint8_t key[KEY_BYTES];
};

struct workspace {
    uint32_t epoch;     /* of hmac, or zero */
    EVP_MAC_CTX *hmac;  /* extracted from the epoch key */
    struct secret *kek; /* wraps the one in use */
    struct secret *key; /* the one in use */
    struct secret *cache;
    EVP_CIPHER_CTX *gcm;
};

struct name_hasher {
    EVP_MAC_CTX *hmac;
};

void workspace_free(struct workspace *work)
{
    if (!work)
        return;
    EVP_MAC_CTX_free(work->hmac);
    secret_free(work->kek);
    secret_free(work->key);
    secret_free(work->cache);
    EVP_CIPHER_CTX_free(work->gcm);
    free(work);
}
DEFINE_AUTO(struct workspace, workspace_free)

/* This and the other static functions below need the ring's lock. */
static int ready_workspace(const struct keyring *keyring)
{
    AUTO(workspace_free) struct workspace *work = NULL;

    TRY(keyring_check(keyring));
    if (keyring->work)
        return 0;
    work = malloc(sizeof *work);
    if (!work)
        return -ENOMEM;
    *work = (struct workspace){
        .hmac = hmac_new(),
        .kek = secret_new(KEY_BYTES),
        .key = secret_new(KEY_BYTES),
        .cache = secret_new(CACHED_KEYS * sizeof(struct cached_key)),
        .gcm = gcm_new(SUITE_AES256, NULL),
    };
    if (!work->hmac || !work->kek || !work->key || !work->cache || !work->gcm)
        return -ENOMEM;
    ring_of(keyring)->work = TAKE(work);
    return 0;
}

/* keyring_catch_up has passed the epoch. */
static int select_epoch(const struct keyring *keyring, uint32_t epoch)
{
    const struct access *access = keyring->access;
    struct workspace *work;

    TRY(ready_workspace(keyring));
    work = keyring->work;
    if (epoch == work->epoch)
        return 0;
    work->epoch = 0;
    TRY(hkdf_extract(work->hmac, span_of(access->record.summary.volume_id, VOLUME_ID_BYTES),
                     access_epoch_key(access, epoch)));
    work->epoch = epoch;
    return 0;
}

static struct span binding_of(struct wrapping under)
{
    return span_of(under.object_id, under.object_id ? OBJECT_ID_BYTES : 0);
}

static int select_kek(const struct keyring *keyring, struct wrapping under)
{
    TRY(select_epoch(keyring, under.epoch));
    return derive_more(keyring->work->hmac, LABEL_OBJECT_KEYS, binding_of(under),
                       secret_bytes(keyring->work->kek));
}

static struct cached_key *cache_place(struct workspace *work, const uint8_t *wrapped)
{
    struct cached_key *cache = (void *)secret_bytes(work->cache);

    return &cache[wrapped[0]];
}

static void cache_selected_key(struct workspace *work, struct wrapping under,
                               const uint8_t *wrapped)
{
    struct cached_key *cached = cache_place(work, wrapped);

    cached->epoch = under.epoch;
    cached->is_bound = under.object_id;
    if (under.object_id)
        memcpy(cached->object_id, under.object_id, OBJECT_ID_BYTES);
    memcpy(cached->wrapped, wrapped, WRAPPED_KEY_BYTES);
    memcpy(cached->key, secret_bytes(work->key), KEY_BYTES);
}

static int select_object_key(const struct keyring *keyring, struct wrapping under,
                             const uint8_t *wrapped)
{
    const struct cached_key *cached;
    struct workspace *work;

    TRY(ready_workspace(keyring));
    work = keyring->work;
    cached = cache_place(work, wrapped);
    if (cached->epoch == under.epoch && memcmp(cached->wrapped, wrapped, WRAPPED_KEY_BYTES) == 0 &&
        span_equal(binding_of(under),
                   span_of(cached->object_id, cached->is_bound ? OBJECT_ID_BYTES : 0))) {
        memcpy(secret_bytes(work->key), cached->key, KEY_BYTES);
        return 0;
    }
    TRY(select_kek(keyring, under));
    TRY(key_unwrap(secret_bytes(work->kek), wrapped, secret_bytes(work->key)));
    cache_selected_key(work, under, wrapped);
    return 0;
}

static int wrap_selected_key(const struct keyring *keyring, struct wrapping under, uint8_t *wrapped)
{
    struct workspace *work = keyring->work;

    TRY(select_kek(keyring, under));
    TRY(key_wrap(secret_bytes(work->kek), secret_bytes(work->key), wrapped));
    cache_selected_key(work, under, wrapped);
    return 0;
}

static int select_derived_key(const struct keyring *keyring, uint32_t epoch, const char *label,
                              struct span context)
{
    TRY(select_epoch(keyring, epoch));
    return derive_more(keyring->work->hmac, label, context, secret_bytes(keyring->work->key));
}

static int select_seal_key(const struct keyring *keyring, struct seal_scope scope)
{
    static const char *const labels[] = {LABEL_HEADER, LABEL_SPILL, LABEL_SPOOL};
    uint8_t buffer[OBJECT_ID_BYTES + 4];
    struct writer context = writer_of(buffer, sizeof buffer);

    writer_copy(&context, scope.object_id, OBJECT_ID_BYTES);
    writer_u32(&context, scope.era);
    TRY(select_derived_key(keyring, scope.epoch, labels[scope.purpose], writer_span(&context)));
    return gcm_set_key(keyring->work->gcm, secret_bytes(keyring->work->key));
}

int keyring_new_key(const struct keyring *keyring, struct wrapping under,
                    uint8_t wrapped[WRAPPED_KEY_BYTES])
{
    TRY(keyring_catch_up(keyring, under.epoch));

    SCRUB_STACK;
    WITH_LOCK(&ring_of(keyring)->lock);
    TRY(ready_workspace(keyring));
    TRY(random_fill(secret_bytes(keyring->work->key), KEY_BYTES));
    return wrap_selected_key(keyring, under, wrapped);
}

int keyring_rewrap(const struct keyring *keyring, struct wrapping under,
                   const uint8_t wrapped[WRAPPED_KEY_BYTES], struct wrapping anew,
                   uint8_t out[WRAPPED_KEY_BYTES])
{
    TRY(keyring_catch_up(keyring, under.epoch));
    TRY(keyring_catch_up(keyring, anew.epoch));

    SCRUB_STACK;
    WITH_LOCK(&ring_of(keyring)->lock);
    TRY(select_object_key(keyring, under, wrapped));
    return wrap_selected_key(keyring, anew, out);
}

int keyring_authenticate(const struct keyring *keyring, uint32_t epoch, struct span message,
                         uint8_t out[DIGEST_BYTES])
{
    TRY(keyring_catch_up(keyring, epoch));

    SCRUB_STACK;
    AUTO(EVP_MAC_CTX_free) EVP_MAC_CTX *hmac = hmac_new();
    if (!hmac)
        return -ENOMEM;

    WITH_LOCK(&ring_of(keyring)->lock);
    TRY(select_derived_key(keyring, epoch, LABEL_LEDGER, (struct span){0}));
    TRY(hmac_set_key(hmac, secret_span(keyring->work->key)));
    return hmac_of(hmac, message, out);
}

/*
 * Someone who was removed may know the data key, and can wrap it for any object. So the binding
 * goes into this step too, which they cannot take.
 */
static int select_later_key(const struct keyring *keyring, struct wrapping under, uint8_t step)
{
    AUTO_SECRET struct secret *room = secret_new(KEY_BYTES + OBJECT_ID_BYTES);

    if (!room)
        return -ENOMEM;
    struct writer context = writer_of(secret_bytes(room), KEY_BYTES + OBJECT_ID_BYTES);

    writer_copy(&context, secret_bytes(keyring->work->key), KEY_BYTES);
    writer_copy(&context, under.object_id, binding_of(under).size);
    return select_derived_key(keyring, under.epoch + step, LABEL_LATER_DATA_KEY,
                              writer_span(&context));
}

int keyring_data_key(const struct keyring *keyring, struct wrapping under,
                     const uint8_t wrapped[WRAPPED_KEY_BYTES], uint8_t step, struct secret **out)
{
    TRY(keyring_catch_up(keyring, under.epoch));
    if (step)
        TRY(keyring_catch_up(keyring, under.epoch + step));

    SCRUB_STACK;
    WITH_LOCK(&ring_of(keyring)->lock);
    TRY(select_object_key(keyring, under, wrapped));
    if (step)
        TRY(select_later_key(keyring, under, step));
    *out = secret_copy(secret_span(keyring->work->key));
    return *out ? 0 : -ENOMEM;
}

int keyring_name_hasher(const struct keyring *keyring, struct wrapping under,
                        const uint8_t wrapped[WRAPPED_KEY_BYTES], struct name_hasher **out)
{
    AUTO(name_hasher_free) struct name_hasher *hasher = malloc(sizeof *hasher);

    if (!hasher)
        return -ENOMEM;
    hasher->hmac = hmac_new();
    if (!hasher->hmac)
        return -ENOMEM;
    TRY(keyring_catch_up(keyring, under.epoch));

    SCRUB_STACK;
    WITH_LOCK(&ring_of(keyring)->lock);
    TRY(select_object_key(keyring, under, wrapped));
    TRY(hmac_set_key(hasher->hmac, secret_span(keyring->work->key)));
    *out = TAKE(hasher);
    return 0;
}

int name_hash(struct name_hasher *hasher, const char *name, uint8_t out[NAME_HASH_BYTES])
{
    uint8_t whole[DIGEST_BYTES];

    TRY(hmac_of(hasher->hmac, span_of_text(name), whole));
    memcpy(out, whole, NAME_HASH_BYTES);
    return 0;
}

void name_hasher_free(struct name_hasher *hasher)
{
    if (!hasher)
        return;
    EVP_MAC_CTX_free(hasher->hmac);
    free(hasher);
}

int keyring_seal(const struct keyring *keyring, struct seal_scope scope, struct span associated,
                 struct span plain, uint8_t *sealed)
{
    uint8_t *ciphertext = sealed + NONCE_BYTES;

    TRY(random_fill(sealed, NONCE_BYTES));
    TRY(keyring_catch_up(keyring, scope.epoch));

    SCRUB_STACK;
    WITH_LOCK(&ring_of(keyring)->lock);
    TRY(select_seal_key(keyring, scope));
    return gcm_seal(keyring->work->gcm, sealed, associated, plain, ciphertext,
                    ciphertext + plain.size);
}

int keyring_open(const struct keyring *keyring, struct seal_scope scope, struct span associated,
                 struct span sealed, uint8_t *plain)
{
    struct span ciphertext;

    if (sealed.size < SEAL_OVERHEAD_BYTES)
        return -EBADMSG;
    ciphertext = span_of(sealed.data + NONCE_BYTES, sealed.size - SEAL_OVERHEAD_BYTES);
    if (ciphertext.size)
        memset(plain, 0, ciphertext.size);
    TRY(keyring_catch_up(keyring, scope.epoch));

    SCRUB_STACK;
    WITH_LOCK(&ring_of(keyring)->lock);
    TRY(select_seal_key(keyring, scope));
    return gcm_open(keyring->work->gcm, sealed.data, associated, ciphertext,
                    ciphertext.data + ciphertext.size, plain);
}

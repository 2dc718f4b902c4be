#include "keymgmt/keyring.h"

#include "common/files.h"
#include "keymgmt/derive.h"
#include "keymgmt/epochs.h"

#include <string.h>

/* Contexts, kept ready for the epoch that was used last. Each use takes microseconds. */
struct workspace {
    pthread_mutex_t lock; /* guards the rest */
    uint32_t epoch;       /* of hmac and kek, or zero */
    EVP_MAC_CTX *hmac;    /* extracted from the epoch key */
    struct secret *kek;   /* wraps object keys */
    struct secret *key;   /* the one in use */
    EVP_CIPHER_CTX *gcm;
};

struct keyring {
    struct volume_facts facts;
    struct secret *epoch_keys; /* from epoch 1 up */
    struct workspace *work;
};

struct name_hasher {
    EVP_MAC_CTX *hmac;
};

static uint8_t *key_of_epoch(const struct keyring *keyring, uint32_t epoch)
{
    return secret_bytes(keyring->epoch_keys) + (size_t)(epoch - 1) * KEY_BYTES;
}

static int unwrap_older_epochs(struct keyring *keyring, struct span older_keys)
{
    for (uint32_t epoch = keyring->facts.epoch - 1; epoch > 0; epoch--) {
        struct derivation from = {
            .volume_id = keyring->facts.volume_id,
            .input = span_of(key_of_epoch(keyring, epoch + 1), KEY_BYTES),
            .label = LABEL_OLDER_EPOCH,
        };

        TRY(derive_and_unwrap(from, older_keys.data + (size_t)(epoch - 1) * WRAPPED_KEY_BYTES,
                              key_of_epoch(keyring, epoch)));
    }
    return 0;
}

static int add_workspace(struct keyring *keyring)
{
    struct workspace *work = malloc(sizeof *work);

    if (!work)
        return -ENOMEM;
    *work = (struct workspace){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .hmac = hmac_new(),
        .kek = secret_new(KEY_BYTES),
        .key = secret_new(KEY_BYTES),
        .gcm = gcm_new(SUITE_AES256, NULL),
    };
    keyring->work = work;
    return work->hmac && work->kek && work->key && work->gcm ? 0 : -ENOMEM;
}

int keyring_from_epoch_key(const struct record *record, const struct secret *epoch_key,
                           struct keyring **out)
{
    const struct record_summary *summary = &record->summary;
    AUTO(keyring_free) struct keyring *keyring = calloc(1, sizeof *keyring);

    if (!keyring)
        return -ENOMEM;
    keyring->facts = (struct volume_facts){.suite = summary->suite, .epoch = summary->epoch};
    memcpy(keyring->facts.volume_id, summary->volume_id, VOLUME_ID_BYTES);
    memcpy(keyring->facts.root_id, summary->root_id, OBJECT_ID_BYTES);
    keyring->epoch_keys = secret_new((size_t)summary->epoch * KEY_BYTES);
    if (!keyring->epoch_keys)
        return -ENOMEM;
    memcpy(key_of_epoch(keyring, summary->epoch), secret_span(epoch_key).data, KEY_BYTES);
    TRY(unwrap_older_epochs(keyring, record->older_keys));
    TRY(add_workspace(keyring));
    *out = TAKE(keyring);
    return 0;
}

void keyring_free(struct keyring *keyring)
{
    if (!keyring)
        return;
    if (keyring->work) {
        EVP_MAC_CTX_free(keyring->work->hmac);
        secret_free(keyring->work->kek);
        secret_free(keyring->work->key);
        EVP_CIPHER_CTX_free(keyring->work->gcm);
        free(keyring->work);
    }
    secret_free(keyring->epoch_keys);
    free(keyring);
}

struct volume_facts keyring_facts(const struct keyring *keyring)
{
    return keyring->facts;
}

/* This and the other static functions below need the workspace's lock. */
static int select_epoch(const struct keyring *keyring, uint32_t epoch)
{
    struct workspace *work = keyring->work;

    if (epoch == 0 || epoch > keyring->facts.epoch)
        return -ENOKEY;
    if (epoch == work->epoch)
        return 0;
    work->epoch = 0;
    TRY(hkdf_extract(work->hmac, span_of(keyring->facts.volume_id, VOLUME_ID_BYTES),
                     span_of(key_of_epoch(keyring, epoch), KEY_BYTES)));
    TRY(derive_more(work->hmac, LABEL_OBJECT_KEYS, (struct span){0}, secret_bytes(work->kek)));
    work->epoch = epoch;
    return 0;
}

static int select_object_key(const struct keyring *keyring, uint32_t epoch, const uint8_t *wrapped)
{
    TRY(select_epoch(keyring, epoch));
    return key_unwrap(secret_bytes(keyring->work->kek), wrapped, secret_bytes(keyring->work->key));
}

static int select_seal_key(const struct keyring *keyring, struct seal_scope scope)
{
    struct workspace *work = keyring->work;
    uint8_t buffer[OBJECT_ID_BYTES + 4];
    struct writer context = writer_of(buffer, sizeof buffer);

    writer_copy(&context, scope.object_id, OBJECT_ID_BYTES);
    writer_u32(&context, scope.era);
    TRY(select_epoch(keyring, scope.epoch));
    TRY(derive_more(work->hmac, scope.purpose == SEAL_HEADER ? LABEL_HEADER : LABEL_SPILL,
                    writer_span(&context), secret_bytes(work->key)));
    return gcm_set_key(work->gcm, secret_bytes(work->key));
}

int keyring_new_key(const struct keyring *keyring, uint32_t epoch,
                    uint8_t wrapped[WRAPPED_KEY_BYTES])
{
    struct workspace *work = keyring->work;
    WITH_LOCK(&work->lock);

    TRY(select_epoch(keyring, epoch));
    TRY(random_fill(secret_bytes(work->key), KEY_BYTES));
    return key_wrap(secret_bytes(work->kek), secret_bytes(work->key), wrapped);
}

int keyring_block_cipher(const struct keyring *keyring, uint32_t epoch,
                         const uint8_t wrapped[WRAPPED_KEY_BYTES], uint8_t key_index,
                         struct block_cipher **out)
{
    WITH_LOCK(&keyring->work->lock);

    TRY(select_object_key(keyring, epoch, wrapped));
    return block_cipher_new(keyring->facts.suite, keyring->work->key, key_index, out);
}

int keyring_name_hasher(const struct keyring *keyring, uint32_t epoch,
                        const uint8_t wrapped[WRAPPED_KEY_BYTES], struct name_hasher **out)
{
    AUTO(name_hasher_free) struct name_hasher *hasher = malloc(sizeof *hasher);

    if (!hasher)
        return -ENOMEM;
    hasher->hmac = hmac_new();
    if (!hasher->hmac)
        return -ENOMEM;

    WITH_LOCK(&keyring->work->lock);
    TRY(select_object_key(keyring, epoch, wrapped));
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

    WITH_LOCK(&keyring->work->lock);
    TRY(select_seal_key(keyring, scope));
    return gcm_seal(keyring->work->gcm, sealed, associated, plain, ciphertext,
                    ciphertext + plain.size);
}

int keyring_open(const struct keyring *keyring, struct seal_scope scope, struct span associated,
                 struct span sealed, uint8_t *plain)
{
    struct span ciphertext;
    int result;

    if (sealed.size < SEAL_OVERHEAD_BYTES)
        return -EBADMSG;
    ciphertext = span_of(sealed.data + NONCE_BYTES, sealed.size - SEAL_OVERHEAD_BYTES);

    WITH_LOCK(&keyring->work->lock);
    result = select_seal_key(keyring, scope);
    if (result == 0)
        return gcm_open(keyring->work->gcm, sealed.data, associated, ciphertext,
                        ciphertext.data + ciphertext.size, plain);
    if (ciphertext.size)
        memset(plain, 0, ciphertext.size);
    return result;
}

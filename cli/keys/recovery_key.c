#include "cli/keys/recovery_key.h"

#include "client-module/credential/recovery.h"
#include "common/files.h"
#include "common/text.h"

#include <string.h>

/* Past stdio and Jansson, which would keep a copy of the key. Neither value needs escaping. */
static int print_keys(const struct keyring *keyring, const struct secret *recovery_key,
                      bool as_json)
{
    struct volume_facts facts = keyring_facts(keyring);
    char id[2 * VOLUME_ID_BYTES + 1];
    AUTO_SECRET struct secret *lines = secret_new(256);
    AUTO_SECRET struct secret *key = NULL;
    char *text;

    if (!lines)
        return -ENOMEM;
    TRY(recovery_format(recovery_key, &key));
    text = (char *)secret_bytes(lines);
    text_hex(facts.volume_id, VOLUME_ID_BYTES, id);
    TRY(text_format(text, secret_span(lines).size,
                    as_json ? "{\n  \"volume_id\": \"%s\",\n  \"recovery_key\": \"%.*s\"\n}\n"
                            : "Volume id: %s\nRecovery key: %.*s\n",
                    id, (int)secret_span(key).size, secret_span(key).data));
    TRY(fd_write_all(STDOUT_FILENO, span_of_text(text)));
    /* Terminals and pipes cannot be synced. */
    return fsync(STDOUT_FILENO) && errno != EINVAL ? -errno : 0;
}

int recovery_key_print(const struct keyring *keyring, const struct secret *key, bool as_json,
                       struct fault *fault)
{
    int result = print_keys(keyring, key, as_json);

    if (result < 0)
        return FAIL(fault, FAULT_OTHER,
                    "cannot print the recovery key: %s; no volume was created or changed, so check "
                    "where standard output leads and try again",
                    strerror(-result));
    return 0;
}

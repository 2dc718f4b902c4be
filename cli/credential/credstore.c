#include "cli/credential/credstore.h"

#include "common/text.h"

#include <string.h>

int credstore_check_name(const char *name, struct fault *fault)
{
    if (*name && strlen(name) <= NAME_MAX && !strchr(name, '/') && strcmp(name, ".") != 0 &&
        strcmp(name, "..") != 0)
        return 0;
    return FAIL(fault, FAULT_USAGE,
                "'%.300s' is not the name of a systemd credential; give a name with no slash, or "
                "use a passfile",
                name);
}

int credstore_find(const char *name, struct stored_credential *out, struct fault *fault)
{
    const struct {
        const char *folder;
        bool is_encrypted;
    } places[] = {
        {getenv("CREDENTIALS_DIRECTORY"), false},
        {"/run/credentials/@system", false},
        {"/etc/credstore", false},
        {"/run/credstore", false},
        {"/usr/lib/credstore", false},
        {"/run/credstore.encrypted", true},
        {"/etc/credstore.encrypted", true},
        {"/usr/lib/credstore.encrypted", true},
    };

    TRY(credstore_check_name(name, fault));
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *folder = places[i].folder;

        out->is_encrypted = places[i].is_encrypted;
        if (folder && *folder == '/' &&
            text_format(out->path, sizeof out->path, "%s/%s", folder, name) == 0 &&
            access(out->path, F_OK) == 0)
            return 0;
    }
    return FAIL(fault, FAULT_OTHER,
                "found no systemd credential '%s'; give the service LoadCredential=, or for root "
                "put it in /etc/credstore or /etc/credstore.encrypted",
                name);
}

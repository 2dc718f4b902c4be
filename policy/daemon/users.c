#include "policy/daemon/users.h"

#include "common/text.h"

#include <stdio.h>
#include <string.h>

DEFINE_AUTO(FILE, fclose)

bool users_has(const char *principal)
{
    AUTO(fclose) FILE *table = fopen("users", "re");
    char word[256];

    /* The other words of a row are numbers, and no principal is. */
    while (table && fscanf(table, "%255s", word) == 1) {
        if (*word == '#')
            (void)!fscanf(table, "%*[^\r\n]");
        else if (strchr(word, '@') && strcmp(word, principal) == 0)
            return true;
    }
    return false;
}

int users_resolve(const struct call *call, const char *name, char out[256])
{
    const char *realm = strrchr(call->caller, '@');

    if (!name)
        return call_malformed(call);
    if (*name == '@')
        return FAIL(call->fault, FAULT_USAGE, "'%.100s' is a group; name a user here", name);
    if (text_format(out, 256, "%s%s", name, realm && !strchr(name, '@') ? realm : "") < 0 ||
        !users_has(out))
        return FAIL(call->fault, FAULT_OTHER,
                    "unknown user '%.100s'; check the name, or have them added to the server",
                    name);
    return 0;
}

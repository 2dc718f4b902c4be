#include "common/environment.h"

#include <string.h>

static char **original;

int environment_override(const char *name, const char *value)
{
    if (!original) {
        size_t count = 0;

        while (environ && environ[count])
            count++;
        original = calloc(count + 1, sizeof *original);
        if (!original)
            return -ENOMEM;
        for (size_t i = 0; i < count; i++)
            original[i] = environ[i];
    }
    return setenv(name, value, 1) ? -errno : 0;
}

char **environment_original(void)
{
    return original ? original : environ;
}

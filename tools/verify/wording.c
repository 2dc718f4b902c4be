#include "tools/verify/wording.h"

#include "common/text.h"

#include <inttypes.h>
#include <string.h>

enum {
    ESCAPE_GROWTH = 4
};

char *wording_escape(const char *path)
{
    size_t capacity = ESCAPE_GROWTH * strlen(path) + 1;
    char *escaped = malloc(capacity);

    if (escaped)
        text_escape(path, escaped, capacity);
    return escaped;
}

void wording_print(FILE *to, const char *word, const char *separator, const char *path)
{
    AUTO_FREE char *escaped = wording_escape(path);

    (void)fprintf(to, "%s%s%s", word, separator, escaped ? escaped : "?");
}

void wording_print_ranges(FILE *to, const char *word, const char *path,
                          const struct stretches *ranges)
{
    for (size_t i = 0; i < ranges->count; i++) {
        wording_print(to, word, ": ", path);
        (void)fprintf(to, ": bytes %" PRIu64 "-%" PRIu64 "\n", ranges->all[i].first,
                      ranges->all[i].end - 1);
    }
}

#include "common/setting.h"

#include <string.h>

char *setting_take_line(char **rest)
{
    char *end = *rest + strcspn(*rest, "\r\n");
    bool crlf = end[0] == '\r' && end[1] == '\n';
    char *line = strsep(rest, "\r\n");

    if (crlf)
        *rest = end + 2;
    return line;
}

char *setting_trim(char *line)
{
    for (char *at = line; (at = strstr(at, "\xc2\xa0"));)
        at[0] = at[1] = ' ';
    line += strspn(line, " \t");
    size_t size = strcspn(line, "#;");

    while (size && strchr(" \t", line[size - 1]))
        size--;
    line[size] = '\0';
    return line;
}

struct span setting_unquote(const char *value)
{
    const size_t size = strlen(value);

    if (size >= 2 && strchr("'\"", *value) && value[size - 1] == *value)
        return span_of(value + 1, size - 2);
    return span_of(value, size);
}

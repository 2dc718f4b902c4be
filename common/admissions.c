#include "common/admissions.h"

#include "common/files.h"
#include "common/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define RENAMED "renamed"

enum {
    WORDS_MAX = 6
};

int admissions_add(struct admissions *list, const struct admission *admission)
{
    struct admission *items = reallocarray(list->items, list->count + 1, sizeof *items);

    if (!items)
        return -ENOMEM;
    list->items = items;
    items[list->count++] = *admission;
    return 0;
}

static int parse_words(char *const *words, size_t count, struct admission *out)
{
    uint64_t uid;
    uint64_t gid;

    out->is_renamed = count == WORDS_MAX && strcmp(words[WORDS_MAX - 1], RENAMED) == 0;
    if (count != 2 && count != WORDS_MAX - 1 && !out->is_renamed)
        return -EINVAL;
    TRY(text_format(out->volume_id, sizeof out->volume_id, "%s", words[0]));
    TRY(text_format(out->principal, sizeof out->principal, "%s", words[1]));
    if (count == 2)
        return 0;
    TRY(text_format(out->acts_as.principal, sizeof out->acts_as.principal, "%s", words[2]));
    TRY(text_number(words[3], 1, UINT32_MAX - 1, &uid));
    TRY(text_number(words[4], 1, UINT32_MAX - 1, &gid));
    out->acts_as.uid = uid;
    out->acts_as.gid = gid;
    return 0;
}

static int parse_line(char *line, struct admissions *out)
{
    struct admission admission = {0};
    char *words[WORDS_MAX + 1];
    char *rest = NULL;
    size_t count = 0;

    while (count < COUNT_OF(words) &&
           (words[count] = strtok_r(count ? NULL : line, " \t\r", &rest)))
        count++;
    if (count == 0)
        return 0;
    return parse_words(words, count, &admission) < 0 ? -EBADMSG : admissions_add(out, &admission);
}

int admissions_read(const char *path, struct admissions *out)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    size_t size;

    *out = (struct admissions){0};
    if (fd < 0)
        return errno == ENOENT ? 0 : -errno;
    AUTO_FREE char *text = malloc(ADMISSIONS_BYTES_MAX + 1);

    if (!text)
        return -ENOMEM;
    TRY(fd_read_all(fd, text, ADMISSIONS_BYTES_MAX, &size));
    text[size] = '\0';
    for (char *rest = text + size - text_without_bom(span_of(text, size)).size; rest;)
        TRY(parse_line(strsep(&rest, "\n"), out));
    return 0;
}

void admissions_narrow(struct admissions *list, const uint8_t *volume_id)
{
    const size_t count = list->count;
    char id[ADMISSION_ID_DIGITS + 1];

    text_hex(volume_id, ADMISSION_ID_DIGITS / 2, id);
    list->count = 0;
    for (size_t i = 0; i < count; i++)
        if (strcmp(list->items[i].volume_id, id) == 0)
            list->items[list->count++] = list->items[i];
}

const struct admission *admissions_find(const struct admissions *list, const char *principal)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].principal, principal) == 0)
            return &list->items[i];
    return NULL;
}

const struct admission *admissions_find_renamed(const struct admissions *list, const char *former)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].is_renamed && strcmp(list->items[i].acts_as.principal, former) == 0)
            return &list->items[i];
    return NULL;
}

int admissions_write(const char *path, const struct admissions *list)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return -ENOMEM;
    for (const struct admission *each = list->items; each < list->items + list->count; each++) {
        (void)fprintf(out, "%s %s", each->volume_id, each->principal);
        if (*each->acts_as.principal)
            (void)fprintf(out, " %s %u %u%s", each->acts_as.principal, each->acts_as.uid,
                          each->acts_as.gid, each->is_renamed ? " " RENAMED : "");
        (void)fputc('\n', out);
    }
    if (fclose(out))
        return -ENOMEM;
    return size > ADMISSIONS_BYTES_MAX ? -EFBIG : file_replace(path, span_of(text, size), 0644);
}

void admissions_clear(struct admissions *list)
{
    free(list->items);
    *list = (struct admissions){0};
}

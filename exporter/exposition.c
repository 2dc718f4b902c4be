#include "exporter/exposition.h"

#include "common/text.h"

#include <string.h>
#include <utlist.h>

#define HELP "# HELP "

struct family {
    FILE *out; /* writes to text */
    char *text;
    size_t size;
    struct family *next;
    char name[];
};

void exposition_clear(struct exposition *exposition)
{
    while (exposition->families) {
        struct family *family = exposition->families;

        exposition->families = family->next;
        (void)fclose(family->out);
        free(family->text);
        free(family);
    }
}

void exposition_quote(const char *path, char out[EXPOSITION_VALUE_BYTES_MAX])
{
    char escaped[EXPOSITION_VALUE_BYTES_MAX / 2];

    text_escape(path, escaped, sizeof escaped);
    for (const char *c = escaped; *c; *out++ = *c++)
        if (*c == '"' || *c == '\\')
            *out++ = '\\';
    *out = '\0';
}

/* Takes the rest of a HELP line. */
static struct family *find_family(struct exposition *exposition, const char *name, bool *is_new)
{
    const size_t length = strcspn(name, " \n");
    AUTO_FREE struct family *fresh = NULL;

    *is_new = false;
    for (struct family *family = exposition->families; family; family = family->next)
        if (span_equal(span_of_text(family->name), span_of(name, length)))
            return family;
    fresh = calloc(1, sizeof *fresh + length + 1);
    if (!fresh)
        return NULL;
    memcpy(fresh->name, name, length);
    fresh->out = open_memstream(&fresh->text, &fresh->size);
    if (!fresh->out)
        return NULL;
    *is_new = true;
    LL_APPEND(exposition->families, fresh);
    return TAKE(fresh);
}

static void write_sample(FILE *out, const char *line, const char *end, const char *label,
                         const char *value)
{
    const char *rest = line + strcspn(line, "{ \n");
    const bool has_labels = *rest == '{';

    (void)fprintf(out, "%.*s{%s=\"%s\"%c%.*s\n", (int)(rest - line), line, label, value,
                  has_labels ? ',' : '}', (int)(end - rest - has_labels), rest + has_labels);
}

int exposition_add(struct exposition *exposition, const char *label, const char *path,
                   const char *text)
{
    char value[EXPOSITION_VALUE_BYTES_MAX];
    struct family *family = NULL;
    bool is_new = false;

    exposition_quote(path, value);
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        if (strncmp(line, HELP, strlen(HELP)) == 0) {
            family = find_family(exposition, line + strlen(HELP), &is_new);
            if (!family)
                return -ENOMEM;
        }
        if (!family)
            return -EBADMSG;
        if (*line != '#')
            write_sample(family->out, line, end, label, value);
        else if (is_new)
            (void)fwrite(line, 1, end + 1 - line, family->out);
        if (ferror(family->out))
            return -ENOMEM;
    }
    return 0;
}

int exposition_add_from(struct exposition *exposition, const char *label, const char *path,
                        metrics_source *source, void *context)
{
    AUTO_FREE char *text = metrics_text(source, context);

    return text ? exposition_add(exposition, label, path, text) : -ENOMEM;
}

static void write_families(struct metrics *metrics, void *context)
{
    const struct exposition *exposition = context;

    for (const struct family *family = exposition->families; family; family = family->next)
        (void)fwrite(family->text, 1, family->size, metrics->out);
}

char *exposition_text(struct exposition *exposition)
{
    for (const struct family *family = exposition->families; family; family = family->next)
        if (fflush(family->out))
            return NULL;
    return metrics_text(write_families, exposition);
}

#include "cli/output.h"

#include "common/text.h"

#include <stdio.h>

static int compare_items(const void *left, const void *right, void *context)
{
    int (**compare)(const json_t *, const json_t *) = context;

    return (*compare)(*(json_t *const *)left, *(json_t *const *)right);
}

int output_sort(json_t *list, int (*compare)(const json_t *, const json_t *))
{
    const size_t count = json_array_size(list);
    AUTO_FREE json_t **items = calloc(count + 1, sizeof(void *));

    if (!items)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        items[i] = json_incref(json_array_get(list, i));
    qsort_r(items, count, sizeof(void *), compare_items, &compare);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(list, i, items[i]);
    return 0;
}

void output_print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
}

void output_print_name(const json_t *name)
{
    char text[1024];

    text_escape(json_is_string(name) ? json_string_value(name) : "?", text, sizeof text);
    fputs(text, stdout);
}

/* A mount's conflicts, as its control socket gives them. */
#include "client-module/daemon/state.h"
#include "client-module/volume/behind/mounted.h"
#include "common/text.h"

#include <string.h>

enum {
    PAGE_BYTES = 8192 /* of paths, each byte of which JSON can make seven */
};

struct page_of_conflicts {
    uint64_t first;
    uint64_t seen;
    size_t bytes;
    json_t *items;
};

static void add_conflict(const struct conflict *conflict, void *context)
{
    struct page_of_conflicts *page = context;

    if (page->seen++ < page->first || page->bytes >= PAGE_BYTES)
        return;
    page->bytes += 64 + (conflict ? strlen(conflict->path) + strlen(conflict->kept_as) : 0);
    json_array_append_new(
        page->items,
        conflict ? json_pack("{sssososI}", "kind", conflict_kind_name(conflict->kind), "path",
                             json_of_text(conflict->path), "kept_as",
                             json_of_text(conflict->kept_as), "time", (json_int_t)conflict->time)
                 : json_pack("{snsnsnsn}", "kind", "path", "kept_as", "time"));
}

json_t *conflicts_serve(void *context, struct span request)
{
    const struct daemon *daemon = context;
    AUTO(json_decref) json_t *items = json_array();
    struct page_of_conflicts page = {.items = items};
    int result;

    if (span_equal(request, span_of_text(CONTROL_CLEAR)))
        result = mounted_clear_conflicts(daemon->store);
    else
        result = text_number((const char *)request.data, 0, UINT64_MAX, &page.first)
                     ?: mounted_each_conflict(daemon->store, add_conflict, &page);
    return json_pack("{sisO}", "errno", -result, "items", items);
}

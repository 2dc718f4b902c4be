#include "ganesha-fsal/journal/chain.h"

#include "ganesha-fsal/journal/journal.h"
#include "ganesha-fsal/transaction/edits.h"

#include <utlist.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct chain_link *links; /* under mutex, as is all in them: of every body, oldest first */

static struct chain_link *link_before(const struct chain_link *link)
{
    struct chain_link *found = NULL;

    for (struct chain_link *each = links; each != link; each = each->next)
        if (inode_key_equal(each->key, link->key))
            found = each;
    return found;
}

static struct chain_link *link_after(const struct chain_link *link)
{
    struct chain_link *found = link->next;

    while (found && !inode_key_equal(found->key, link->key))
        found = found->next;
    return found;
}

static void wake_next(const struct chain_link *link)
{
    struct chain_link *next = link_after(link);

    if (next)
        pthread_cond_signal(&next->changed);
}

void chain_join(struct chain_link *link, const struct staged *object)
{
    WITH_LOCK(&mutex);

    *link = (struct chain_link){.joined = true,
                                .key = object->version.key,
                                .object = object,
                                .changed = PTHREAD_COND_INITIALIZER};
    DL_APPEND(links, link);
    for (const struct chain_link *before = link_before(link); before && !before->header.size;
         before = link_before(link))
        pthread_cond_wait(&link->changed, &mutex);
}

int chain_pending_header(const struct chain_link *link, struct xattr_value *out)
{
    WITH_LOCK(&mutex);
    const struct chain_link *before = link_before(link);

    if (!before)
        return 0;
    if (before->refused)
        return -ECONFLICT;
    memcpy(out->bytes, before->header.data, before->header.size);
    out->size = before->header.size;
    return 1;
}

/* A transaction in a chain neither punches nor cuts, so only its WRITEs matter. */
bool chain_pending_page(const struct chain_link *link, uint64_t offset, uint8_t *page)
{
    WITH_LOCK(&mutex);

    while ((link = link_before(link))) {
        for (unsigned i = link->object->edit_count; i-- > 0;) {
            const struct edit *edit = &link->object->edits[i];

            if (edit->kind == EDIT_WRITE && offset >= edit->offset &&
                offset - edit->offset < edit->length) {
                memcpy(page, edit->data + (offset - edit->offset), BLOCK_BYTES);
                return true;
            }
        }
    }
    return false;
}

bool chain_is_refused(const struct chain_link *link)
{
    WITH_LOCK(&mutex);

    return link->refused;
}

void chain_logged(struct chain_link *link, struct span header)
{
    WITH_LOCK(&mutex);

    link->header = header;
    wake_next(link);
}

int chain_await_turn(struct chain_link *link)
{
    WITH_LOCK(&mutex);

    while (!link->refused && link_before(link))
        pthread_cond_wait(&link->changed, &mutex);
    return link->refused ? -ECONFLICT : 0;
}

void chain_refuse(struct chain_link *link)
{
    WITH_LOCK(&mutex);
    const uint64_t kept_bytes = link->refused ? link->kept_bytes : edits_boundary(link->object);

    for (; link; link = link_after(link)) {
        link->refused = true;
        link->kept_bytes = kept_bytes;
        pthread_cond_signal(&link->changed);
    }
}

static bool is_last_refused(const struct chain_link *link)
{
    for (const struct chain_link *each = links; each; each = each->next)
        if (each != link && each->refused && inode_key_equal(each->key, link->key))
            return false;
    return link->refused;
}

/* The refused records are out of the log by now, unless that has stopped and may replay them. */
static int cut_back(const struct chain_link *link)
{
    struct handle *body = link->object->body;
    SCOPED(below_close) struct below_file file = {0};
    struct facts facts;
    WITH_GATE(journal_gate(journal_current()));
    AS_SERVER;

    TRY(below_facts(body, &facts));
    if (facts.size <= link->kept_bytes || journal_check(journal_current()) < 0)
        return 0;
    TRY(below_open(body, &file));
    TRY(below_truncate(&file, link->kept_bytes));
    handle_invalidate(body, FSAL_UP_INVALIDATE_ATTRS);
    return 0;
}

void chain_leave(struct chain_link *link)
{
    if (!link->joined)
        return;
    WITH_LOCK(&mutex);

    /* While a refused link is listed, none that joins gets as far as the body. */
    if (is_last_refused(link)) {
        pthread_mutex_unlock(&mutex);
        if (cut_back(link) < 0)
            LogWarn(COMPONENT_FSAL, "cannot cut inode %" PRIu64 " back to its size",
                    link->object->body->base.fileid);
        pthread_mutex_lock(&mutex);
    }
    wake_next(link);
    DL_DELETE(links, link);
    pthread_cond_destroy(&link->changed);
    link->joined = false;
}

/* Requests on open directories. An offset is the store's cookie, or 1 and 2 for "." and "..". */
#include "client-module/fuse/requests.h"

#include "client-module/fuse/interrupts.h"
#include "client-module/fuse/node.h"
#include "client-module/fuse/permissions.h"

#include <utlist.h>

enum {
    DOTS = 2
};

/* A window of an open directory's entries. */
struct listing {
    pthread_mutex_t lock; /* guards the window */
    struct store_listing window;
    uint64_t window_cookie; /* the window follows this */
    bool loaded;
    struct listing *prev, *next; /* listings' lock */
};

struct listings {
    pthread_mutex_t lock; /* guards the list */
    struct listing *open;
};

/* One reply in the making. */
struct page_of_names {
    fuse_req_t request;
    struct node *directory;
    bool plus;
    bool preloaded;
    char *buffer;
    size_t used;
    size_t room;
};

static void listing_free(struct mount *mount, struct listing *listing)
{
    pthread_mutex_lock(&mount->listings->lock);
    DL_DELETE(mount->listings->open, listing);
    pthread_mutex_unlock(&mount->listings->lock);
    store_listing_clear(&listing->window);
    pthread_mutex_destroy(&listing->lock);
    free(listing);
}

int listings_new(struct mount *mount)
{
    mount->listings = malloc(sizeof *mount->listings);
    if (!mount->listings)
        return -ENOMEM;
    *mount->listings = (struct listings){.lock = PTHREAD_MUTEX_INITIALIZER};
    return 0;
}

void listings_free(struct mount *mount)
{
    while (mount->listings && mount->listings->open)
        listing_free(mount, mount->listings->open);
    free(mount->listings);
}

/* No request is reading one, and one that is released leaves the list first. */
void listing_forget_all(struct mount *mount)
{
    WITH_LOCK(&mount->listings->lock);

    for (struct listing *listing = mount->listings->open; listing; listing = listing->next) {
        store_listing_clear(&listing->window);
        listing->loaded = false;
    }
}

static int check_listable(struct mount *mount, struct node *node)
{
    struct store_attr attr;

    TRY(node_attr(mount, node, STORE_AGE_ANY, &attr)); /* which a damaged one has none of */
    return permissions_check(mount, node, R_OK);
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct mount *mount = mount_of(request);
    int result = check_listable(mount, node_of(mount, id));
    struct listing *listing = result < 0 ? NULL : calloc(1, sizeof *listing);

    if (!listing) {
        reply_result(request, result < 0 ? result : -ENOMEM);
        return;
    }
    pthread_mutex_init(&listing->lock, NULL);
    pthread_mutex_lock(&mount->listings->lock);
    DL_APPEND(mount->listings->open, listing);
    pthread_mutex_unlock(&mount->listings->lock);
    info->fh = (uintptr_t)listing;
    if (fuse_reply_open(request, info) == -ENOENT)
        listing_free(mount, listing);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    (void)id;
    interrupts_await_abandoned(mount_of(request));
    listing_free(mount_of(request), pointer_of(info->fh));
    reply_result(request, 0);
}

/* Finds the entry that follows the cookie, loading another window if need be. */
static int seek_window(struct listing *listing, struct node *directory, uint64_t cookie,
                       size_t *index)
{
    struct store_listing *window = &listing->window;

    if (listing->loaded) {
        *index = window->count;
        while (*index > 0 && window->entries[*index - 1].cookie != cookie)
            --*index;
        if ((*index > 0 || cookie == listing->window_cookie) &&
            (*index < window->count || window->at_end))
            return 0;
    }
    store_listing_clear(window);
    listing->loaded = false;
    TRY(STORE_CALL(list, directory->object, cookie, window));
    listing->loaded = true;
    listing->window_cookie = cookie;
    *index = 0;
    return 0;
}

/* Leaves the entry bare if its attributes cannot be had in bulk. The kernel then looks it up. */
static void add_attributes(struct page_of_names *page, const struct store_entry *entry, size_t left,
                           struct fuse_entry_param *out)
{
    struct mount *mount = mount_of(page->request);
    struct fuse_entry_param full;
    int result = names_lookup(mount, page->directory, entry->name, STORE_AGE_CACHED, &full);

    if (result == -EWOULDBLOCK && !page->preloaded) {
        page->preloaded = true;
        STORE_CALL(preload, page->directory->object, entry, left);
        result = names_lookup(mount, page->directory, entry->name, STORE_AGE_CACHED, &full);
    }
    if (result == 0)
        *out = full;
}

/* left counts this entry and those after it, or is zero for a dot. False if the page is full. */
static bool add_entry(struct page_of_names *page, const struct store_entry *entry, size_t left)
{
    struct fuse_entry_param reply = {.attr = {.st_ino = entry->ino, .st_mode = entry->type}};
    char *at = page->buffer + page->used;
    size_t room = page->room - page->used;
    off_t next = (off_t)entry->cookie;

    if (fuse_add_direntry_plus(page->request, NULL, 0, entry->name, &reply, next) > room &&
        page->plus)
        return false;
    if (page->plus && left)
        add_attributes(page, entry, left, &reply);
    size_t size = page->plus
                      ? fuse_add_direntry_plus(page->request, at, room, entry->name, &reply, next)
                      : fuse_add_direntry(page->request, at, room, entry->name, &reply.attr, next);

    page->used += size <= room ? size : 0;
    return size <= room;
}

static bool add_dots(struct page_of_names *page, uint64_t offset)
{
    struct mount *mount = mount_of(page->request);
    struct store_entry dots[DOTS] = {{1, 0, S_IFDIR, "."}, {2, 0, S_IFDIR, ".."}};

    pthread_mutex_lock(&mount->nodes->lock);
    dots[0].ino = page->directory->inode_number;
    dots[1].ino = page->directory->parent_inode_number;
    pthread_mutex_unlock(&mount->nodes->lock);
    for (; offset < DOTS; offset++)
        if (!add_entry(page, &dots[offset], 0))
            return false;
    return true;
}

static int fill_page(struct page_of_names *page, struct listing *listing, uint64_t offset)
{
    const struct store_listing *window = &listing->window;
    size_t index;
    WITH_LOCK(&listing->lock);

    listing->loaded &= offset != 0; /* rewinddir starts afresh */
    TRY(seek_window(listing, page->directory, offset > DOTS ? offset : 0, &index));
    if (!add_dots(page, offset))
        return 0;
    while (index < window->count && add_entry(page, &window->entries[index], window->count - index))
        index++;
    return 0;
}

static void reply_page(fuse_req_t request, fuse_ino_t id, size_t room, off_t offset,
                       const struct fuse_file_info *info, bool plus)
{
    AUTO_FREE char *buffer = malloc(room);
    struct page_of_names page = {
        .request = request,
        .directory = node_of(mount_of(request), id),
        .plus = plus,
        .buffer = buffer,
        .room = room,
    };
    int result = buffer ? fill_page(&page, pointer_of(info->fh), offset) : -ENOMEM;

    if (result < 0)
        reply_result(request, result);
    else
        fuse_reply_buf(request, buffer, page.used);
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t room, off_t offset,
                       struct fuse_file_info *info)
{
    reply_page(request, id, room, offset, info, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t room, off_t offset,
                           struct fuse_file_info *info)
{
    reply_page(request, id, room, offset, info, true);
}

static void on_fsyncdir(fuse_req_t request, fuse_ino_t id, int data_only,
                        struct fuse_file_info *info)
{
    struct mount *mount = mount_of(request);

    (void)data_only;
    if (info->fh)
        reply_result(request, STORE_CALL(sync, node_of(mount, id)->object));
    else /* a SYNCFS (dialect.h) */
        reply_result(request, mount_sync(mount));
}

void listing_register(struct fuse_lowlevel_ops *ops)
{
    ops->opendir = on_opendir;
    ops->readdir = on_readdir;
    ops->readdirplus = on_readdirplus;
    ops->releasedir = on_releasedir;
    ops->fsyncdir = on_fsyncdir;
}

#include "ganesha-fsal/usage/opens.h"

#include "ganesha-fsal/descriptors.h"
#include "ganesha-fsal/kept.h"
#include "ganesha-fsal/usage/users.h"

/* Exists while it is open or pinned. */
struct open_file {
    struct inode_key key;
    unsigned opens;
    unsigned pins;
    int64_t nameless_bytes; /* its part of *total */
    _Atomic int64_t *total;
    UT_hash_handle hh;
};

struct open {
    const struct state_t *state;
    struct user_counts *user;
    struct open_file *file; /* NULL until it is attached */
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these, and all in them */
static struct open *opens;
static struct open_file *files;

/* Makes one if need be. */
static struct open_file *file_of(struct inode_key key)
{
    struct open_file *file;

    HASH_FIND(hh, files, &key, sizeof key, file);
    if (file)
        return file;
    file = gsh_calloc(1, sizeof *file);
    file->key = key;
    HASH_ADD(hh, files, key, sizeof key, file);
    if (!file->hh.tbl)
        abort(); /* as gsh_calloc does */
    return file;
}

static void set_charge(struct open_file *file, int64_t bytes, _Atomic int64_t *total)
{
    if (total)
        *total += bytes - file->nameless_bytes;
    file->nameless_bytes = bytes;
    file->total = total;
}

static void drop_if_unused(struct open_file *file)
{
    if (file->opens)
        return;
    set_charge(file, 0, file->total);
    if (file->pins)
        return;
    HASH_DEL(files, file);
    gsh_free(file);
}

static struct open *find(const struct state_t *state)
{
    struct open *open;

    HASH_FIND_PTR(opens, &state, open);
    return open;
}

void opens_remove(const struct state_t *state)
{
    WITH_LOCK(&lock);
    AUTO_FREE struct open *open = find(state);

    if (!open)
        return;
    HASH_DEL(opens, open);
    open->user->opens--;
    if (open->file) {
        open->file->opens--;
        drop_if_unused(open->file);
    }
}

static bool add(const struct state_t *state, fsal_openflags_t flags, struct user_counts *user)
{
    WITH_LOCK(&lock);

    if (user->opens >= export_current()->limits.opens_per_user && !(flags & FSAL_O_RECLAIM))
        return false;
    struct open *open = gsh_malloc(sizeof *open);

    *open = (struct open){.state = state, .user = user};
    HASH_ADD_PTR(opens, state, open);
    if (!open->hh.tbl)
        abort(); /* as gsh_malloc does */
    user->opens++;
    return true;
}

int opens_add(const struct state_t *state, fsal_openflags_t flags)
{
    struct user_counts *user = users_current();

    opens_remove(state); /* after some failures, Ganesha frees a state and does not close it */
    if (add(state, flags, user))
        return 0;
    users_note_refusal(user, "opens_per_user");
    return -ENODESCRIPTOR;
}

/* Returns 1 if the file is charged as one with no name. */
static int attach(const struct state_t *state, struct inode_key key)
{
    WITH_LOCK(&lock);
    struct open_file *file = file_of(key);

    if (file->pins && !file->opens)
        return -EAGAIN;
    find(state)->file = file;
    file->opens++;
    return file->nameless_bytes != 0;
}

/* An update that took a file for closed has been credited with its room. */
int opens_attach(const struct state_t *state, struct handle *file)
{
    const int is_charged = attach(state, handle_key(file));
    uint32_t names;

    TRY(is_charged);
    return !is_charged && kept_count_names_here(file, &names) == 0 && !names ? -ESTALE : 0;
}

bool opens_pin(struct inode_key file)
{
    WITH_LOCK(&lock);
    struct open_file *pinned = file_of(file);

    pinned->pins++;
    return pinned->opens != 0;
}

void opens_unpin(struct inode_key file)
{
    WITH_LOCK(&lock);
    struct open_file *pinned = file_of(file);

    pinned->pins--;
    drop_if_unused(pinned);
}

void opens_charge(struct inode_key file, int64_t bytes, _Atomic int64_t *total)
{
    WITH_LOCK(&lock);
    struct open_file *pinned = file_of(file);

    if (pinned->opens)
        set_charge(pinned, bytes, total);
}

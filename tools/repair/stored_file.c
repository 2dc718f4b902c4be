#include "tools/repair/stored_file.h"

#include "client-module/nfs/ordinary.h"
#include "client-module/volume/update/txn.h"
#include "common/clock.h"
#include "common/files.h"
#include "format/digest.h"
#include "object/freshness.h"

#include <sys/param.h>

enum {
    STORED_NAMES_MAX = 1 << 24, /* in one directory; a server could go on for ever */
    PROBE_TRIES = 8,
};

/* With VERDICT_LATER_EPOCH the header may be sound, if it is the record that does not fit. */
static int open_header(struct volume *volume, struct span header, int64_t sent_ns,
                       struct stored_file *out)
{
    const struct expected expected = {.stored_as = S_ISDIR(out->stat.st_mode) ? STORED_AS_DIRECTORY
                                                                              : STORED_AS_FILE};
    const int result = version_accept(volume->keyring, header, expected, &out->version);

    out->has_header = true;
    TRY(digest_of(header, out->digest));
    if (result < 0)
        return result == VERDICT_DAMAGED || result == VERDICT_MISPLACED ? 0 : result;
    out->is_retired = freshness_judge_epoch(volume->keyring, out->version, NULL, sent_ns) < 0;
    if (out->is_retired)
        version_release(TAKE(out->version));
    return 0;
}

/* VERDICT_OVERTAKEN if the name led to something that was gone before it could be read. */
static int probe_once(struct volume *volume, const struct nfs_fh *fh, const char *name,
                      struct stored_file *out)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(volume->store.client, 0);
    const int64_t sent_ns = clock_now_ns();
    struct nfs_attr attr = {0};
    struct span header = {0};
    int result;

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, fh);
    stored_clear(out);
    if (name)
        nfs_lookup(call, name);
    nfs_getfh(call, &out->fh);
    nfs_getattr(call, &attr);
    nfs_getxattr(call, KEY_HEADER, &header);
    result = nfs_call_run(call);
    out->stat = attr.stat;
    if (result == 0)
        return open_header(volume, header, sent_ns, out);
    if (name && result == -ENOENT && nfs_call_succeeded(call) == 1) /* from the LOOKUP */
        return -ENOENT;
    if (result == -ENOENT || result == -ESTALE)
        return name ? VERDICT_OVERTAKEN : -ESTALE;
    if (nfs_call_succeeded(call) + 1 == nfs_call_added(call) &&
        (result == -ENODATA || !(S_ISREG(attr.stat.st_mode) || S_ISDIR(attr.stat.st_mode))))
        return 0;
    return server_result(result);
}

int stored_probe(struct volume *volume, const struct nfs_fh *fh, const char *name,
                 struct stored_file *out)
{
    int result = VERDICT_OVERTAKEN;

    for (unsigned tries = 0; result == VERDICT_OVERTAKEN && tries < PROBE_TRIES; tries++)
        result = probe_once(volume, fh, name, out);
    if (result != VERDICT_OVERTAKEN)
        return result;
    /* Either the directory itself has gone, or the server cannot tell what lies in it. */
    result = probe_once(volume, fh, NULL, out);
    stored_clear(out);
    return result < 0 ? result : REPAIR_UNREADABLE;
}

void stored_clear(struct stored_file *probe)
{
    if (probe->version)
        version_release(probe->version);
    *probe = (struct stored_file){0};
}

bool stored_is(const struct stored_file *probe, const uint8_t id[OBJECT_ID_BYTES], mode_t type)
{
    return probe->version && version_is(probe->version, (struct expected){id, .type = type});
}

bool stored_is_mine(struct volume *volume, const struct stored_file *probe)
{
    struct header header;

    if (!probe->version)
        return false;
    version_header(probe->version, &header);
    WITH_LOCK(&volume->lock);

    return standing_owns(volume, header.principal);
}

int stored_ask_owned(struct volume *volume, const struct stored_file *probe)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(volume->store.client, 0);
    struct span value = {0};

    if (!call)
        return -ENOMEM;
    nfs_putfh(call, &probe->fh);
    nfs_getxattr(call, KEY_OWNED, &value);
    TRY(server_result(nfs_call_run(call)));
    return value.size && *value.data;
}

int stored_adopt(struct volume *volume, const struct stored_file *probe, struct object **out)
{
    /* The probe may be older than this process's own updates, and confirms nothing. */
    return object_adopt(volume, probe->version, &probe->fh, 0, out);
}

int stored_list(struct volume *volume, const struct nfs_fh *directory,
                int (*visit)(void *context, const char *name), void *context)
{
    struct nfs_entries entries = {0};
    struct nfs_entry entry = {0};

    for (size_t total = 0; !entries.at_end; total += entries.count) {
        AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(volume->store.client, 0);
        int result;

        if (!call)
            return -ENOMEM;
        if (total > STORED_NAMES_MAX)
            return -E2BIG;
        nfs_putfh(call, directory);
        nfs_readdir(call, entry.cookie, &entries);
        result = nfs_call_run(call);
        TRY(result == -ENOENT ? result : server_result(result));
        for (size_t i = 0; i < entries.count; i++) {
            result = nfs_entries_next(&entries, &entry);

            if (result == 0 && strcmp(entry.name, DIRECTORY_BODY_NAME) != 0 &&
                strcmp(entry.name, PUBLISHED_NAME) != 0 &&
                strcmp(entry.name, VOLUME_RECORD_NAME) != 0)
                result = visit(context, entry.name);
            if (result)
                return result;
        }
    }
    return 0;
}

/*
 * No object is updated once a microsecond, so the clock is ahead of every count, and of every
 * earlier leap. Another machine's clock may be ahead of ours, so a published leap counts too.
 */
int stored_leap(struct volume *volume, struct edit *edit)
{
    const struct timespec now = store_change_now(0).ctime;
    const uint64_t microseconds = (uint64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
    struct published_entry latest;

    TRY(published_recall(volume->published, edit->header.object_id, &latest));
    lineage_leap(&edit->header, MAX(microseconds, latest.generation + 1));
    return 0;
}

struct store_new stored_new(mode_t mode)
{
    struct store_new what = {
        .type = mode & S_IFMT,
        .initial = store_change_now(STORE_MODE | STORE_UID | STORE_GID | STORE_ATIME | STORE_MTIME |
                                    STORE_CTIME),
    };

    what.initial.mode = mode & ALLPERMS;
    what.initial.uid = geteuid();
    what.initial.gid = getegid();
    return what;
}

int stored_renew(struct volume *volume, struct stored_file *directory, const uint8_t *id,
                 const struct store_xattr *xattr)
{
    AUTO(nfs_call_free) struct nfs_call *call = nfs_call_new(volume->store.client, 0);
    /* The mode is only the server's word, so it lets no other local user write. */
    struct store_new what = stored_new(S_IFDIR | (directory->stat.st_mode & 0755));
    SCOPED(edit_close) struct edit edit = {0};
    uint8_t bytes[HEADER_BYTES_MAX + 64];
    struct writer value = writer_of(bytes, sizeof bytes);
    struct nfs_fh fh = directory->fh;
    struct stage stage = {0};
    int result;

    if (!call)
        return -ENOMEM;
    if (xattr)
        what.initial.xattrs[what.initial.xattr_count++] = *xattr;
    TRY(change_create(&edit, volume, id, &what));
    TRY(stored_leap(volume, &edit));
    TRY(edit_seal(&edit));
    memcpy(stage.expected, directory->digest, DIGEST_BYTES);
    stage.header = edit.sealed->stored;
    stage_encode(&value, &stage);
    nfs_putfh(call, &fh);
    nfs_setxattr(call, KEY_RENEW, writer_span(&value));
    result = nfs_call_run(call);
    /* A call that was repeated conflicts with itself. */
    if (result != NFS_CONFLICT)
        TRY(server_result(result));
    TRY(stored_probe(volume, &fh, NULL, directory));
    return stored_is(directory, edit.header.object_id, S_IFDIR) ? 0 : REPAIR_CHANGED;
}

#include "tools/decrypt/input.h"

#include "common/files.h"
#include "keymgmt/record.h"
#include "tools/decrypt/stored_copy.h"

#include <fcntl.h>
#include <sys/xattr.h>

#define NAME_A_COPY "name a copy of the server's folder export/NAME"

static bool is_past(const struct decrypt_input *input)
{
    return input->tree == &input->past.tree;
}

static int open_own_folder(const struct decrypt_input *input)
{
    return directory_open_at(input->past.history, snapshot_spell(input->past.snapshot.number).text);
}

int decrypt_input_open_ledger(const struct decrypt_input *input)
{
    return is_past(input) ? open_own_folder(input) : directory_open_at(input->root, PUBLISHED_NAME);
}

bool decrypt_input_is_neglected(const struct decrypt_input *input)
{
    return is_past(input) && fgetxattr(input->root, "user." KEY_HISTORY_DAMAGED, NULL, 0) > 0;
}

static int find_header(int root, const char *name)
{
    SCOPED(copy_source_close) struct copy_source source = COPY_SOURCE_CLOSED;
    struct span header;

    TRY(copy_source_open(&copy_live_tree, (struct copy_node){.fd = root}, name, &source));
    return source.source.ops->read(&source.source, &header, NULL, 0);
}

/* One lost header is damage, from which the rest can be saved. */
static bool lacks_xattrs(int root)
{
    SCOPED(dir_names_clear) struct dir_names names = {0};

    if (find_header(root, ".") != -ENODATA || dir_names_read(root, &names) < 0)
        return false;
    for (const char *name; (name = dir_names_next(&names));)
        if (is_stored_name(name) && find_header(root, name) >= 0)
            return false;
    return true;
}

static int refuse_unread(const char *path, const char *name, int result, struct fault *fault)
{
    if (result == -EACCES)
        return FAIL(fault, FAULT_DENIED,
                    "you may not read %.400s; have root give it to you with `chown -R`", path);
    return FAIL(fault, FAULT_OTHER, "cannot read %.400s/%s: %s; %s", path, name, strerror(-result),
                result == -EIO ? "check the disk, or take it from another copy" : NAME_A_COPY);
}

/* The folder may be a failure to open it. */
static int read_record(struct decrypt_input *input, int folder, struct fault *fault)
{
    AUTO_CLOSE int fd = folder < 0 ? folder : file_open_regular(folder, VOLUME_RECORD_NAME);

    input->record = input->record ?: malloc(RECORD_BYTES_MAX);
    if (!input->record)
        return -ENOMEM;
    const int result =
        fd < 0 ? fd : fd_read_all(fd, input->record, RECORD_BYTES_MAX, &input->record_size);

    if (result == -EFBIG && record_peek(span_of(input->record, RECORD_BYTES_MAX),
                                        &(struct record_summary){0}) == VERDICT_NEWER_FORMAT)
        return record_explain(VERDICT_NEWER_FORMAT, fault);
    if (result == -EFBIG || result == -EMEDIUMTYPE)
        return FAIL(fault, FAULT_INTEGRITY,
                    "%.400s/" VOLUME_RECORD_NAME " is no volume record; take it from another copy",
                    input->path);
    return result < 0 ? refuse_unread(input->path, VOLUME_RECORD_NAME, result, fault) : 0;
}

static int open_snapshot(struct decrypt_input *input, const char *name,
                         struct snapshot_list *others, struct fault *fault)
{
    int result = input->root < 0 ? input->root : past_tree_open(input->root, name, &input->past);

    input->tree = &input->past.tree;
    if (result > 0)
        return 0;
    result = result ?: past_tree_list_snapshots(&input->past, others);
    if (others->count && result == 0)
        return FAIL(fault, FAULT_OTHER, "the copy has no snapshot '%s'; name one that is listed",
                    name);
    snapshot_list_clear(others);
    if (result == 0 || result == -ENOENT) {
        TRY(read_record(input, input->root, fault)); /* or else it is no copy at all */
        return FAIL(fault, FAULT_OTHER,
                    "the copy has no snapshots; leave out --snapshot, or take another copy");
    }
    if (result == VERDICT_NEWER_FORMAT)
        return record_explain(result, fault);
    if (is_damage(result))
        return FAIL(fault, FAULT_INTEGRITY,
                    "%.400s/" HISTORY_NAME "/" CATALOG_NAME " is damaged or missing, so no "
                    "snapshot can be read; take another copy, or leave out --snapshot",
                    input->path);
    return refuse_unread(input->path, HISTORY_NAME "/" CATALOG_NAME, result, fault);
}

int decrypt_input_open(const char *path, const char *snapshot, struct decrypt_input *out,
                       struct snapshot_list *others, struct fault *fault)
{
    const int root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    out->root = root < 0 ? -errno : root;
    out->path = path;
    out->tree = &copy_live_tree;
    TRY(snapshot ? open_snapshot(out, snapshot, others, fault)
                 : read_record(out, out->root, fault));
    if (lacks_xattrs(root))
        return FAIL(fault, FAULT_OTHER,
                    "%.400s was copied without xattrs, which hold each file's key; copy it again "
                    "with `cp -a`, `rsync -aH -X` or `tar --xattrs` (to pack and to unpack), onto "
                    "a file system such as ext4",
                    path);
    return 0;
}

static int unlock(const struct decrypt_input *input, const struct credential *credential,
                  struct keyring **out, struct fault *fault)
{
    return keyring_unlock(span_of(input->record, input->record_size), NULL, credential, out, fault);
}

static bool is_about_the_key(const struct fault *fault)
{
    return fault->kind == FAULT_WRONG_KEY || fault->kind == FAULT_DENIED;
}

int decrypt_input_unlock(struct decrypt_input *input, const struct credential *credential,
                         struct keyring **out, struct fault *fault)
{
    struct fault own = {0};
    struct fault live = {0};

    if (!is_past(input))
        return unlock(input, credential, out, fault);
    AUTO_CLOSE int folder = open_own_folder(input);
    const int read = read_record(input, folder, &own);

    if (read == 0 && unlock(input, credential, out, &own) == 0)
        return 0;
    input->is_record_later = true;
    input->is_record_bad = read < 0 || !is_about_the_key(&own);
    /* The live record of a foreign one lacks its keys, whatever opens that. */
    if (!input->past.snapshot.is_foreign && read_record(input, input->root, &live) == 0 &&
        unlock(input, credential, out, &live) == 0)
        return 0;
    if (is_about_the_key(&own) || is_about_the_key(&live)) {
        *fault = is_about_the_key(&own) ? own : live;
        return -ECANCELED;
    }
    return FAIL(fault, FAULT_INTEGRITY,
                "the snapshot's " VOLUME_RECORD_NAME " cannot be used, and the live one cannot "
                "stand in for it; use another snapshot, or another copy");
}

void decrypt_input_close(struct decrypt_input *input)
{
    past_tree_close(&input->past);
    close_scoped(&input->root);
    free(input->record);
}

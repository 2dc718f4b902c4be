#include "tools/decrypt/stored_copy.h"

#include "common/descent.h"
#include "common/files.h"
#include "common/text.h"
#include "keymgmt/record.h"
#include "object/extensions.h"
#include "object/spill.h"
#include "tools/decrypt/decrypt.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/xattr.h>

static int open_header(int parent, const char *name, struct copy_source *copy, struct span *out)
{
    TRY(copy_source_open(parent, name, copy));
    return copy->source.ops->read(&copy->source, out, NULL, 0);
}

/* A directory keeps its header, because the stored names go with that one. */
static void catch_up(const struct copy *copy, struct stored *stored)
{
    const struct version *version = stored->view.version;
    const struct logged_object *logged = logged_find(&copy->log, version->object_id);
    const struct expected same = {version->object_id, .stored_as = STORED_AS_FILE};
    AUTO(version_release) struct version *later = NULL;

    if (!logged)
        return;
    stored->source.writes = logged->writes;
    if (stored->source.directory < 0 && logged->generation > version->generation &&
        version_accept(copy->env.keyring, logged->header, same, &later) == 0)
        view_set_version(&stored->view, later);
}

int stored_open(const struct copy *copy, int parent, const char *name, struct stored *out)
{
    struct span header;

    TRY(open_header(parent, name, &out->source, &header));
    const struct expected expected = {.stored_as = out->source.directory < 0 ? STORED_AS_FILE
                                                                             : STORED_AS_DIRECTORY};

    out->view.env = &copy->env;
    const int result = version_accept(copy->env.keyring, header, expected, &out->view.version);

    TRY(result == VERDICT_MISPLACED ? -EMEDIUMTYPE : result);
    if (copy->use_log)
        catch_up(copy, out);
    return 0;
}

void stored_close(struct stored *stored)
{
    copy_source_close(&stored->source);
    view_close(&stored->view);
    stored->extensions = span_of(NULL, 0);
}

int stored_load_extensions(struct stored *stored)
{
    return scan_extensions(&stored->source.source, &stored->view, &stored->extensions);
}

bool is_stored_name(const char *name)
{
    uint8_t hash[NAME_HASH_BYTES];

    return text_unhex(name, hash, sizeof hash) == 0;
}

bool is_own_failure(int result)
{
    return result == -ENOMEM || result == -EMFILE || result == -ENFILE;
}

bool is_damage(int result)
{
    return result == VERDICT_DAMAGED || result == -ENOENT || result == -ENODATA ||
           result == -EMEDIUMTYPE || result == VERDICT_NEWER_FORMAT ||
           result == VERDICT_LATER_EPOCH;
}

static int find_header(int parent, const char *name)
{
    SCOPED(copy_source_close) struct copy_source source = COPY_SOURCE_CLOSED;
    struct span header;

    return open_header(parent, name, &source, &header);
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

int decrypt_read_record(const char *stored, uint8_t **record, size_t *size, struct fault *fault)
{
    AUTO_CLOSE int root = open(stored, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = root < 0 ? -errno : copy_open_file(root, VOLUME_RECORD_NAME);
    AUTO_FREE uint8_t *bytes = malloc(RECORD_BYTES_MAX);
    int result = fd < 0 ? fd : bytes ? fd_read_all(fd, bytes, RECORD_BYTES_MAX, size) : -ENOMEM;

    if (result == -EFBIG && record_peek(span_of(bytes, RECORD_BYTES_MAX),
                                        &(struct record_summary){0}) == VERDICT_NEWER_FORMAT)
        return record_explain(VERDICT_NEWER_FORMAT, fault);
    if (result == -EFBIG || result == -EMEDIUMTYPE)
        return FAIL(fault, FAULT_INTEGRITY,
                    "%.400s/" VOLUME_RECORD_NAME " is no volume record; take it from another copy",
                    stored);
    if (result == -EACCES)
        return FAIL(fault, FAULT_DENIED,
                    "you may not read %.400s; have root give it to you with `chown -R`", stored);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot read %.400s/" VOLUME_RECORD_NAME ": %s; %s", stored,
                    strerror(-result),
                    result == -EIO ? "check the disk, or take it from another copy"
                                   : "name a copy of the server's folder export/NAME");
    if (lacks_xattrs(root))
        return FAIL(fault, FAULT_OTHER,
                    "%.400s was copied without xattrs, which hold each file's key; copy it again "
                    "with `cp -a`, `rsync -aH -X` or `tar --xattrs` (to pack and to unpack), onto "
                    "a file system such as ext4",
                    stored);
    *record = TAKE(bytes);
    return 0;
}

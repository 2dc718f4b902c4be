#include "tools/decrypt/leaf.h"

#include "common/files.h"
#include "common/text.h"
#include "object/extensions.h"
#include "tools/decrypt/attributes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#define UNFINISHED "unfinished"

struct making {
    struct scan_sink sink;
    const struct leaf *leaf;
    const struct stat *stat;
    int fd;
    bool made;
    uint64_t missed_first, missed_end; /* the last run of blocks that failed in one way */
    int missed_why;
    bool damaged;
    bool partial; /* nothing is wrong with it, but something is missing */
};

static int write_blocks(struct scan_sink *sink, uint64_t first, struct span plain)
{
    struct making *making = (struct making *)sink;
    const uint64_t offset = first * BLOCK_BYTES;

    plain.size = MIN(plain.size, making->stat->st_size - offset);
    if (lseek(making->fd, (off_t)offset, SEEK_SET) < 0)
        return errno == EINVAL ? -EFBIG : -errno;
    TRY(fd_write_all(making->fd, plain));
    making->leaf->report->totals->bytes += plain.size;
    report_progress(making->leaf->report);
    return 0;
}

static void list_missed(struct making *making)
{
    const uint64_t first = making->missed_first;
    const uint64_t end = making->missed_end;
    const int why = making->missed_why;
    const uint64_t last = MIN(end * BLOCK_BYTES, (uint64_t)making->stat->st_size) - 1;

    if (!why)
        return;
    making->partial |= !is_damage(why);
    making->damaged |= is_damage(why);
    if (why == VERDICT_SEALED)
        report_finding(making->leaf->report, DECRYPT_SEALED,
                       "bytes %" PRIu64 "-%" PRIu64 " (blocks %" PRIu64 "-%" PRIu64
                       ") are sealed to other people",
                       first * BLOCK_BYTES, last, first, end - 1);
    else if (!is_damage(why))
        report_finding(making->leaf->report, DECRYPT_UNREADABLE,
                       "bytes %" PRIu64 "-%" PRIu64 ": %s", first * BLOCK_BYTES, last,
                       strerror(-why));
    else
        report_finding(making->leaf->report, DECRYPT_DAMAGED, "bytes %" PRIu64 "-%" PRIu64 " %s",
                       first * BLOCK_BYTES, last,
                       why == VERDICT_NEWER_FORMAT ? "have a newer format than this rtnfs can read"
                                                   : "are lost");
}

static int note_missed(struct scan_sink *sink, unsigned level, uint64_t first, uint64_t end,
                       int why)
{
    struct making *making = (struct making *)sink;

    (void)level;
    if (first != making->missed_end || why != making->missed_why) {
        list_missed(making);
        making->missed_first = first;
        making->missed_why = why;
    }
    making->missed_end = end;
    return 0;
}

static int make_file(struct making *making)
{
    const struct leaf *leaf = making->leaf;

    making->fd = openat(leaf->staging, UNFINISHED, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (making->fd < 0)
        return -errno;
    making->made = true;
    int result = scan_blocks(&leaf->stored->source.source, &leaf->stored->view, &making->sink);

    list_missed(making);
    if (result == 0 && ftruncate(making->fd, making->stat->st_size))
        result = -errno;
    making->partial |= result < 0;
    return report_not_kept(leaf->report, result, "its end");
}

static int make_link(struct making *making)
{
    const struct leaf *leaf = making->leaf;
    char text[LINK_TARGET_BYTES_MAX + 1];
    struct span target;

    if (extensions_target(leaf->stored->extensions, &target) < 0)
        return leaf->damaged || leaf->partial
                   ? 0
                   : report_bad_source(leaf->report, -ENODATA, "its target");
    TRY(text_format(text, sizeof text, "%.*s", (int)target.size, target.data));
    making->made = symlinkat(text, leaf->staging, UNFINISHED) == 0;
    return making->made ? 0 : report_not_kept(leaf->report, -errno, "the symbolic link");
}

static int make_special(struct making *making)
{
    const struct leaf *leaf = making->leaf;
    const struct stat *stat = making->stat;
    const bool is_device = S_ISCHR(stat->st_mode) || S_ISBLK(stat->st_mode);

    if (is_device && !leaf->report->settings->suid) {
        report_finding(leaf->report, geteuid() == 0 ? DECRYPT_NEEDS_SUID : DECRYPT_NEEDS_ROOT,
                       "the device file");
        return 0;
    }
    making->made =
        mknodat(leaf->staging, UNFINISHED, (stat->st_mode & S_IFMT) | 0600, stat->st_rdev) == 0;
    if (making->made)
        return 0;
    if (errno != EPERM || geteuid() == 0 || !is_device)
        return report_not_kept(leaf->report, -errno, "the special file");
    report_finding(leaf->report, DECRYPT_NEEDS_ROOT, "the device file");
    return 0;
}

/* Never replaces anything. */
static int give_name(const struct leaf *leaf, const char *name)
{
    if (renameat2(leaf->staging, UNFINISHED, leaf->directory, name, RENAME_NOREPLACE) == 0)
        return 0;
    if (errno != EINVAL) /* as from NFS, which lacks the flag */
        return -errno;
    if (linkat(leaf->staging, UNFINISHED, leaf->directory, name, 0))
        return -errno;
    return unlinkat(leaf->staging, UNFINISHED, 0) ? -errno : 0;
}

static int finish(const struct making *making, const char *shared_name)
{
    const struct leaf *leaf = making->leaf;
    const bool whole = !making->damaged && !making->partial;
    char spare[256];

    TRY(attributes_restore(leaf->report, (struct target){making->fd, leaf->staging, UNFINISHED},
                           leaf->stored));
    if (!whole)
        entries_spare_name(leaf->siblings, leaf->directory, leaf->name,
                           making->damaged ? ".damaged" : ".partial", spare);
    else if (making->stat->st_nlink > 1 &&
             linkat(leaf->staging, UNFINISHED, leaf->staging, shared_name, 0) && errno != EEXIST)
        TRY(report_not_kept(leaf->report, -errno, "the hard link"));
    int result = give_name(leaf, whole ? leaf->name : spare);
    if (result < 0) {
        unlinkat(leaf->staging, UNFINISHED, 0);
        return report_not_kept(leaf->report, result, "its name");
    }
    leaf->report->totals->files++;
    return 0;
}

int leaf_extract(const struct leaf *leaf)
{
    const struct version *version = leaf->stored->view.version;
    const mode_t mode = version->meta.stat.st_mode;
    struct making making = {{write_blocks, note_missed}, leaf,
                            &version->meta.stat,         -1,
                            .damaged = leaf->damaged,    .partial = leaf->partial};
    char shared_name[2 * DIGEST_BYTES + 1];

    /* By the header and not the id, so that two states of one file are never taken for one. */
    text_hex(version->digest, DIGEST_BYTES, shared_name);
    if (making.stat->st_nlink > 1 && !leaf->damaged) {
        if (linkat(leaf->staging, shared_name, leaf->directory, leaf->name, 0) == 0) {
            leaf->report->totals->files++;
            return 0;
        }
        if (errno != ENOENT)
            TRY(report_not_kept(leaf->report, -errno, "the hard link"));
    }
    int result = S_ISREG(mode)   ? make_file(&making)
                 : S_ISLNK(mode) ? make_link(&making)
                                 : make_special(&making);
    if (result == 0 && making.made)
        result = finish(&making, shared_name);
    /* A network file system may report a failed write only now. */
    return making.fd >= 0 && close(making.fd) && result == 0 ? -errno : result;
}

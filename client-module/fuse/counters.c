#include "client-module/fuse/counters.h"

#include <assert.h>
#include <linux/fuse.h>
#include <stdbool.h>

/* The last row of each of these two stands for all the rest. The most frequent come first. */
static const struct operation {
    const char *name;
    uint32_t opcodes[2]; /* 0 is none */
} operations[] = {
    {"read", {FUSE_READ}},
    {"write", {FUSE_WRITE}},
    {"lookup", {FUSE_LOOKUP}},
    {"getattr", {FUSE_GETATTR}},
    {"getxattr", {FUSE_GETXATTR}},
    {"open", {FUSE_OPEN, FUSE_OPENDIR}},
    {"flush", {FUSE_FLUSH}},
    {"release", {FUSE_RELEASE, FUSE_RELEASEDIR}},
    {"readdir", {FUSE_READDIR, FUSE_READDIRPLUS}},
    {"create", {FUSE_CREATE, FUSE_MKNOD}},
    {"setattr", {FUSE_SETATTR}},
    {"fsync", {FUSE_FSYNC, FUSE_FSYNCDIR}},
    {"access", {FUSE_ACCESS}},
    {"mkdir", {FUSE_MKDIR}},
    {"unlink", {FUSE_UNLINK}},
    {"rmdir", {FUSE_RMDIR}},
    {"rename", {FUSE_RENAME, FUSE_RENAME2}},
    {"link", {FUSE_LINK}},
    {"symlink", {FUSE_SYMLINK}},
    {"readlink", {FUSE_READLINK}},
    {"listxattr", {FUSE_LISTXATTR}},
    {"setxattr", {FUSE_SETXATTR, FUSE_REMOVEXATTR}},
    {"lock", {FUSE_GETLK, FUSE_SETLK}},
    {"lock_wait", {FUSE_SETLKW}},
    {"fallocate", {FUSE_FALLOCATE}},
    {"statfs", {FUSE_STATFS}},
    {"other", {0}},
};

static const struct named_errno {
    int number;
    const char *name;
} errors[] = {
    {ENODATA, "ENODATA"},     {ENOENT, "ENOENT"}, {EACCES, "EACCES"},
    {EDQUOT, "EDQUOT"},       {EEXIST, "EEXIST"}, {EFBIG, "EFBIG"},
    {EINTR, "EINTR"},         {EIO, "EIO"},       {EKEYREVOKED, "EKEYREVOKED"},
    {ENOKEY, "ENOKEY"},       {ENOMEM, "ENOMEM"}, {ENOSPC, "ENOSPC"},
    {EPERM, "EPERM"},         {EROFS, "EROFS"},   {ESTALE, "ESTALE"},
    {ETIMEDOUT, "ETIMEDOUT"}, {0, "other"},
};

static const struct named_errno denials[] = {
    {EACCES, "permission"},
    {EKEYREJECTED, "sealed"},
    {ENOKEY, "locked"},
    {EKEYREVOKED, "revoked"},
};

static_assert(COUNT_OF(operations) == COUNTED_OPERATIONS && COUNT_OF(errors) == COUNTED_ERRORS &&
                  COUNT_OF(denials) == COUNTED_DENIALS,
              "struct counters has a place for each row");

static bool has_opcode(const struct operation *operation, uint32_t opcode)
{
    return operation->opcodes[0] == opcode || operation->opcodes[1] == opcode;
}

void counters_add_request(struct counters *counters, uint32_t opcode, int result,
                          int64_t duration_ns)
{
    size_t operation = 0;
    size_t error = 0;

    while (operation < COUNTED_OPERATIONS - 1 && !has_opcode(&operations[operation], opcode))
        operation++;
    histogram_add(&counters->durations[operation], duration_ns);
    if (result == 0)
        return;
    while (error < COUNTED_ERRORS - 1 && errors[error].number != -result)
        error++;
    counter_add(&counters->failures[operation], 1);
    counter_add(&counters->errors[error], 1);
}

void counters_add_denial(struct counters *counters, int result)
{
    const int number = result == -EPERM ? EACCES : -result;

    for (size_t i = 0; i < COUNTED_DENIALS; i++)
        if (denials[i].number == number)
            counter_add(&counters->denials[i], 1);
}

void counters_write(const struct counters *counters, struct metrics *metrics)
{
    metrics_family(metrics, "rtnfs_mount_operations_total", "operation",
                   "Requests of the kernel's that were answered.");
    for (size_t i = 0; i < COUNTED_OPERATIONS; i++)
        metrics_sample(metrics, operations[i].name, histogram_count(&counters->durations[i]));
    metrics_family(metrics, "rtnfs_mount_operation_errors_total", "operation",
                   "Requests that failed.");
    for (size_t i = 0; i < COUNTED_OPERATIONS; i++)
        metrics_sample(metrics, operations[i].name, counters->failures[i]);
    metrics_histogram_family(metrics, "rtnfs_mount_operation_duration_seconds", "operation",
                             "Time taken to answer a request.");
    for (size_t i = 0; i < COUNTED_OPERATIONS; i++)
        metrics_histogram(metrics, operations[i].name, &counters->durations[i]);
    metrics_family(metrics, "rtnfs_mount_errors_total", "error", "Requests that failed, by errno.");
    for (size_t i = 0; i < COUNTED_ERRORS; i++)
        metrics_sample(metrics, errors[i].name, counters->errors[i]);
    metrics_family(metrics, "rtnfs_mount_denials_total", "reason", "Requests refused.");
    for (size_t i = 0; i < COUNTED_DENIALS; i++)
        metrics_sample(metrics, denials[i].name, counters->denials[i]);
    metrics_single(metrics, "rtnfs_mount_read_bytes_total", counters->read_bytes,
                   "Bytes of files given to the kernel.");
    metrics_single(metrics, "rtnfs_mount_written_bytes_total", counters->written_bytes,
                   "Bytes of files taken from the kernel.");
    metrics_single(metrics, "rtnfs_mount_writeback_errors_total", counters->failed_writes,
                   "Buffers of written bytes that could not be stored.");
}

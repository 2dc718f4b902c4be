#include "client-module/fuse/admission.h"

#include "client-module/fuse/notify.h"
#include "client-module/fuse/requests.h"
#include "client-module/fuse/workers.h"
#include "common/clock.h"

#include <linux/fuse.h>
#include <poll.h>

enum {
    MAPPED_PAGE_WAIT_MS = 20
};

/* It has no lock, since every request comes by. */
struct admission {
    int64_t idle_ns;         /* constant; zero for no limit */
    _Atomic int64_t used_ns; /* when a request last came, by clock_boot_ns */
    _Atomic int refusal;
    _Atomic bool takes_mapped_pages; /* in spite of the refusal */
    _Atomic uint64_t mapped_writes;  /* that were taken so */
};

int admission_new(struct mount *mount, int64_t idle_ns)
{
    mount->admission = malloc(sizeof *mount->admission);
    if (!mount->admission)
        return -ENOMEM;
    *mount->admission = (struct admission){idle_ns, .used_ns = clock_boot_ns()};
    return 0;
}

void admission_free(struct mount *mount)
{
    free(mount->admission);
}

void admission_note_use(struct mount *mount)
{
    mount->admission->used_ns = clock_boot_ns();
}

int64_t admission_idle_left_ns(const struct mount *mount)
{
    return mount->admission->used_ns + mount->admission->idle_ns - clock_boot_ns();
}

/* These need no key. Refusing one would leak something, or fail a close that has nothing to do. */
static bool is_harmless(uint32_t opcode)
{
    static const uint32_t opcodes[] = {
        FUSE_INIT,  FUSE_DESTROY, FUSE_FORGET,     FUSE_BATCH_FORGET, FUSE_INTERRUPT,
        FUSE_FLUSH, FUSE_RELEASE, FUSE_RELEASEDIR, FUSE_STATFS,       FUSE_SYNCFS,
    };

    for (size_t i = 0; i < COUNT_OF(opcodes); i++)
        if (opcodes[i] == opcode)
            return true;
    return false;
}

static bool is_mapped_page(const struct fuse_in_header *header, size_t size)
{
    const struct fuse_write_in *write = (const void *)(header + 1);

    return header->opcode == FUSE_WRITE && size >= sizeof *header + sizeof *write &&
           (write->write_flags & FUSE_WRITE_CACHE);
}

int admission_judge(struct mount *mount, const struct fuse_in_header *header, size_t size)
{
    struct admission *admission = mount->admission;
    const int refusal = admission->refusal;

    if (size < sizeof *header || is_harmless(header->opcode))
        return 0;
    /* After a night asleep, a request can come before key_lock.c has seen the time. */
    if (!refusal && (!admission->idle_ns || admission_idle_left_ns(mount) > 0))
        admission_note_use(mount);
    if (!refusal || !admission->takes_mapped_pages || !is_mapped_page(header, size))
        return refusal;
    admission->mapped_writes++;
    return 0;
}

int admission_refusal(const struct mount *mount)
{
    return mount->admission->refusal;
}

/* Before Linux 6.16 a page counts as clean while a copy of it still waits to be written. */
static void await_mapped_pages(const struct admission *admission)
{
    uint64_t before;

    do {
        before = admission->mapped_writes;
        workers_await_wipe();
        poll(NULL, 0, MAPPED_PAGE_WAIT_MS);
        workers_await_wipe();
    } while (admission->mapped_writes != before);
}

void admission_close(struct mount *mount, int refusal)
{
    struct admission *admission = mount->admission;

    admission->takes_mapped_pages = true;
    admission->refusal = refusal;
    workers_await_wipe();
    locks_await_attempt(mount);
    notify_drop_pages(mount); /* which writes back the mapped ones */
    await_mapped_pages(admission);
    admission->takes_mapped_pages = false;
    workers_await_wipe();
}

void admission_open(struct mount *mount)
{
    admission_note_use(mount);
    mount->admission->refusal = 0;
}

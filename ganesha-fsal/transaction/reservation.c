#include "ganesha-fsal/transaction/reservation.h"

#include "common/cleanup.h"

enum {
    RESERVATIONS_MAX = 256
};

struct reservation {
    struct inode_key key;
    struct writer_identity holder;
    int64_t expires_ns;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static struct reservation table[RESERVATIONS_MAX]; /* under mutex */
static unsigned table_count;                       /* under mutex */

/* Drops the expired ones on its way. */
static struct reservation *find(struct inode_key key)
{
    for (unsigned i = 0; i < table_count;) {
        if (table[i].expires_ns <= clock_now_ns())
            table[i] = table[--table_count];
        else if (inode_key_equal(table[i].key, key))
            return &table[i];
        else
            i++;
    }
    return NULL;
}

static bool is_held_by(const struct reservation *reservation, struct writer_identity who)
{
    return reservation->holder.uid == who.uid && reservation->holder.writer_id == who.writer_id;
}

static const struct reservation *find_rival(struct writer_identity who, struct inode_key key)
{
    const struct reservation *found = find(key);

    return found && !is_held_by(found, who) ? found : NULL;
}

void reservation_make(struct writer_identity who, const struct inode_key *keys, unsigned count)
{
    WITH_LOCK(&mutex);

    for (unsigned i = 0; i < count; i++)
        if (find(keys[i]))
            return;
    if (count > RESERVATIONS_MAX - table_count)
        return;
    for (unsigned i = 0; i < count; i++)
        table[table_count++] = (struct reservation){keys[i], who, clock_now_ns() + RESERVATION_NS};
}

void reservation_end(struct writer_identity who, struct inode_key key)
{
    WITH_LOCK(&mutex);
    struct reservation *found = find(key);

    if (found && is_held_by(found, who)) {
        *found = table[--table_count];
        pthread_cond_broadcast(&ended);
    }
}

bool reservation_blocks(struct writer_identity who, struct inode_key key)
{
    WITH_LOCK(&mutex);

    return find_rival(who, key) != NULL;
}

void reservation_wait(struct writer_identity who, struct inode_key key, int64_t deadline_ns)
{
    WITH_LOCK(&mutex);

    for (const struct reservation *rival = find_rival(who, key);
         rival && clock_now_ns() < deadline_ns; rival = find_rival(who, key))
        cond_wait_until(&ended, &mutex,
                        rival->expires_ns < deadline_ns ? rival->expires_ns : deadline_ns);
}

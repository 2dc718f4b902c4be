#include "client-module/volume/update/turn.h"

#include <assert.h>
#include <utlist.h>

static struct turn *first_unsent(const struct object *object)
{
    struct turn *turn = object->turns;

    while (turn && turn->proposed && !turn->doomed)
        turn = turn->next;
    return turn;
}

static void wake_next(const struct object *object)
{
    struct turn *unsent = first_unsent(object);

    if (object->turns)
        pthread_cond_signal(&object->turns->wake);
    if (unsent)
        pthread_cond_signal(&unsent->wake);
}

static void forget_proposal(struct turn *turn)
{
    if (turn->proposed)
        version_release(TAKE(turn->proposed));
}

void turns_join(struct turn *turns, size_t count)
{
    WITH_LOCK(&turns->object->volume->lock);

    for (struct turn *turn = turns; turn < turns + count; turn++) {
        pthread_cond_init(&turn->wake, NULL);
        DL_APPEND(turn->object->turns, turn);
    }
}

void turn_wait_first(struct turn *turn)
{
    WITH_LOCK(&turn->object->volume->lock);

    while (turn->object->turns != turn)
        pthread_cond_wait(&turn->wake, &turn->object->volume->lock);
}

void turn_leave(struct turn *turn, int result)
{
    turn_wait_first(turn);
    WITH_LOCK(&turn->object->volume->lock);

    /* Otherwise a later write would land, and leave zeros where this one belongs. */
    for (struct turn *behind = turn->next; behind && turn->is_write && result < 0;
         behind = behind->next)
        if (behind->is_write)
            behind->inherited_error = result;
    assert(turn->object->turns == turn && (turn->next || turn->prev == turn));
    DL_DELETE(turn->object->turns, turn);
    forget_proposal(turn);
    pthread_cond_destroy(&turn->wake);
    wake_next(turn->object);
}

int turn_wait_sent(struct turn *turn, struct version **ahead)
{
    WITH_LOCK(&turn->object->volume->lock);

    while (first_unsent(turn->object) != turn)
        pthread_cond_wait(&turn->wake, &turn->object->volume->lock);
    turn->builds_on_proposal = turn->object->turns != turn;
    *ahead = turn->builds_on_proposal ? version_hold(turn->prev->proposed) : NULL;
    return turn->inherited_error;
}

void turn_propose(struct turn *turn, struct version *version)
{
    WITH_LOCK(&turn->object->volume->lock);

    turn->proposed = version_hold(version);
    wake_next(turn->object);
}

void turn_withdraw(struct turn *turn)
{
    turn_wait_first(turn);
    WITH_LOCK(&turn->object->volume->lock);

    for (struct turn *behind = turn->next; behind; behind = behind->next)
        behind->doomed |= behind->builds_on_proposal;
    forget_proposal(turn);
    turn->doomed = false;
    turn->builds_on_proposal = false;
}

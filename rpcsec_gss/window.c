#include "rpcsec_gss/window.h"

static uint64_t *word_of(struct window *window, uint32_t sequence)
{
    return &window->seen[sequence % WINDOW_SIZE / 64];
}

static uint64_t bit_of(uint32_t sequence)
{
    return UINT64_C(1) << sequence % 64;
}

bool window_admit(struct window *window, uint32_t sequence)
{
    if (sequence > window->highest) {
        uint32_t advance = sequence - window->highest;

        for (uint32_t i = 0; i < advance && i < WINDOW_SIZE; i++)
            *word_of(window, sequence - i) &= ~bit_of(sequence - i);
        window->highest = sequence;
    }
    if (window->highest - sequence >= WINDOW_SIZE || *word_of(window, sequence) & bit_of(sequence))
        return false;
    *word_of(window, sequence) |= bit_of(sequence);
    return true;
}

/* Passphrases that withstand offline guessing: judging one, and making one. */
#pragma once

#include "keymgmt/secret.h"

enum {
    /* A million million guesses, each of which costs a run of Argon2id. */
    STRENGTH_BITS_MIN = 40,
    STRENGTH_KNOWN_MAX = 3,
};

/*
 * Gives libzxcvbn's estimate for a passphrase in UTF-8, in whole bits, or a negative errno. The
 * known texts, which may be NULL, are what a guesser would try first. They count up to any '@'.
 */
MUST_CHECK int strength_estimate(const struct secret *passphrase,
                                 const char *const known[STRENGTH_KNOWN_MAX]);

/* 100 random bits, as five groups of letters and digits. The text is not terminated. */
MUST_CHECK int strength_generate(struct secret **out);

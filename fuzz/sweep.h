/*
 * Every change of one byte of a seed to a likely value. libFuzzer soon leaves the seeds behind, and
 * would take long to try a limit that lies deep in one. So every other input is from this sweep,
 * until it is complete.
 */
#pragma once

#include "common/buffer.h"

/* Keeps a copy. */
void sweep_add(struct span seed);

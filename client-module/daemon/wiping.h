/*
 * Names and contents pass through memory of ours, of libfuse's and of other libraries'. So that
 * none is left once a mount is locked, free and realloc wipe what they give back, from this call
 * on. Make it before any thread. A sanitizer has an allocator of its own, so there it does nothing.
 */
#pragma once

void wiping_start(void);

/* Monotonic time, for deadlines and ages. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)

int64_t clock_now_ns(void);
/* Another clock, which also counts the time that the machine is asleep. */
int64_t clock_boot_ns(void);

/* Waits for a signal, or returns false once clock_now_ns() reaches the deadline. */
bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, int64_t deadline_ns);

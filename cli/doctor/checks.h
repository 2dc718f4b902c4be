/* The checks of `rtnfs doctor`. None changes anything. doctor.c says which needs which. */
#pragma once

#include "cli/doctor/exam.h"

/* client.c: these ask nobody. */
exam_check check_fuse, check_key;

/* network.c: the way to the server. */
exam_check check_name, check_ports, check_clock, check_ticket;

/* storage.c: each of these makes an NFS session. */
exam_check check_rt_privacy, check_xattrs, check_volume, check_policy;

/* The checks of `rtnfs doctor`. None changes anything. doctor.c says which needs which. */
#pragma once

#include "cli/doctor/diagnosis.h"

/* client.c: these ask nobody. */
doctor_check check_fuse, check_key;

/* network.c: the way to the server. */
doctor_check check_name, check_ports, check_clock, check_ticket;

/* storage.c: each of these makes an NFS session. */
doctor_check check_rt_privacy, check_xattrs, check_volume, check_policy;

/* The members of struct store_ops for the connection, in every store on an NFS server. */
#pragma once

#include "client-module/store/store.h"

struct store_connection connection_state(struct store *store);
struct store_pace connection_pace(struct store *store, bool for_writes);
void connection_stop_waiting(struct store *store);

/* An export's control socket, which only root can reach. One thread answers, a request at a time.
 */
#pragma once

struct manager;

/* For op_ctx's export. NULL after a failure, which it logs: a full disk must still be served. */
struct manager *manager_start(const char *folder);
/* Ends the request in progress, and waits for that. Accepts NULL. */
void manager_stop(struct manager *manager);

/* Requests to the policy service, which a mount's daemon makes with the mount's credentials. */
#pragma once

#include "client-module/daemon/control.h"
#include "client-module/share/share.h"

struct credentials;

uint16_t relay_port(const struct share *share);
/* For the policy service, as the share's own principal. The caller frees them, even after a
 * failure. */
MUST_CHECK int relay_credentials(const struct share *share, struct credentials **out,
                                 struct fault *fault);
/* The daemon's side. Blocks for a bounded time, and returns a reply even for a failure. */
json_t *relay_serve(const struct share *share, struct span request);

/*
 * The command's side. Makes the request, again for each further page, and gives one reply with all
 * the items. The request may be NULL, which means that a name in it was not text.
 */
MUST_CHECK int relay_ask(const struct mount_entry *mount, json_t *request, json_t **reply,
                         struct fault *fault);

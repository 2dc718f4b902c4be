/*
 * Stands in for an NFS server with one volume. Every name in its root leads to the one child, and
 * so does every name in that. It acknowledges updates, and forgets them.
 */
#pragma once

#include "client-module/nfs/client.h"
#include "fuzz/forge.h"

#define SERVER_VOLUME_NAME "volume"

/* The client is scratch. */
struct nfs_client *server_start(const struct forged *root, const struct forged *child);

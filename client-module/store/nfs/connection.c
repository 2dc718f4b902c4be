#include "client-module/store/nfs/connection.h"

#include "client-module/nfs/client.h"

struct store_connection connection_state(struct store *store)
{
    struct nfs_status status;

    nfs_client_status(store->client, &status);
    return (struct store_connection){status.connected, status.silent_ns};
}

struct store_pace connection_pace(struct store *store, bool for_writes)
{
    const struct nfs_pace pace = nfs_client_pace(store->client, for_writes ? NFS_UP : NFS_DOWN);

    return (struct store_pace){pace.request_bytes, pace.stream_bytes, pace.mount_bytes};
}

void connection_stop_waiting(struct store *store)
{
    nfs_client_set_patient(store->client, false);
}

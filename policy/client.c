#include "policy/client.h"

#include "common/clock.h"
#include "policy/protocol.h"
#include "rpcsec_gss/client.h"
#include "rpcsec_gss/message.h"

#include <string.h>

#define PATIENCE_NS (30 * NS_PER_S)

int policy_exchange(struct rpc_client *client, struct span request, json_t **reply)
{
    AUTO(rpc_call_free) struct rpc_call *call = NULL;
    uint8_t buffer[POLICY_REQUEST_BYTES_MAX + sizeof(uint32_t)];
    struct writer arguments = writer_of(buffer, sizeof buffer);
    struct rpc_reply results;
    struct span text;

    writer_padded(&arguments, request);
    TRY(writer_end(&arguments));
    TRY(rpc_call_send(
        client,
        &(struct rpc_request){.procedure = POLICY_PROCEDURE, .arguments = writer_span(&arguments)},
        &call));
    TRY(rpc_call_wait(call, clock_now_ns() + PATIENCE_NS, &results));
    TRY(reader_padded(&results.results, POLICY_REPLY_BYTES_MAX, &text));
    TRY(reader_end(&results.results));
    *reply = json_loadb((const char *)text.data, text.size, 0, NULL);
    return *reply ? 0 : -EBADMSG;
}

int policy_connect(const char *host, uint16_t port, struct credentials *credentials,
                   struct rpc_client **out, struct fault *fault)
{
    const struct rpc_settings settings = {
        host, port, POLICY_PROGRAM, POLICY_VERSION, RPC_SEC_KRB5RT, credentials, false};
    struct fault cause = {0};

    if (rpc_client_new(&settings, out, &cause) < 0)
        return FAIL(fault, cause.kind ? cause.kind : FAULT_OTHER,
                    "cannot use the policy service: %.900s", cause.text);
    return 0;
}

int policy_call(const char *host, uint16_t port, struct credentials *credentials,
                struct span request, json_t **reply, struct fault *fault)
{
    AUTO(rpc_client_free) struct rpc_client *client = NULL;

    TRY(policy_connect(host, port, credentials, &client, fault));
    int result = policy_exchange(client, request, reply);
    if (result < 0)
        return FAIL(fault, FAULT_UNREACHABLE,
                    "the policy service on %s did not answer (%s); a change may have been made, "
                    "so look, and repeat the command if need be",
                    host, strerror(-result));
    return 0;
}

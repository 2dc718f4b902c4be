/* rt-privacy as one of ntirpc's authenticators. */
#pragma once

#include "ganesha-fsal/compat.h"

#include "ganesha-fsal/hook/request.h"

/* Whether the call asks for the service, over a transport and program that have it. */
bool service_is_wanted(const struct svc_req *req);
/* Like svc_auth_authenticate. */
enum auth_stat service_authenticate(struct svc_req *req, bool *no_dispatch);

bool service_owns(const struct svc_req *req);
struct user;
/* The caller of a request that the service owns, if there is a table of users. */
const struct user *service_user(const struct svc_req *req);
/* Ends the request for the FSAL, and encodes and wraps its results. False if they do not fit. */
bool service_seal(struct svc_req *req);

/* The members of struct hook. */
struct hook_request *service_request(const struct req_op_context *context);
uint32_t service_opcode(const struct hook_request *shared, unsigned ahead);
uint32_t service_position(const struct hook_request *shared);

struct svc_rpc_gss_data;
/* Whether Ganesha's record of a GSS context is that of an rt-privacy one. */
bool service_made(const struct svc_rpc_gss_data *context);

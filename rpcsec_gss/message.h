/* The headers of RPC calls and replies (RFC 5531) and of RPCSEC_GSS version 1 (RFC 2203). */
#pragma once

#include "common/buffer.h"

enum {
    FLAVOR_NONE = 0,
    FLAVOR_SYS = 1,
    FLAVOR_GSS = 6,
    AUTH_BODY_MAX = 400,
    CALL_HEADER_MAX = 10 * 4 + 2 * AUTH_BODY_MAX,
    CONTEXT_HANDLE_MAX = 256,
    CONTEXT_TOKEN_MAX = 64 * 1024, /* Active Directory's tickets reach 48,000 bytes */
};

#define SEQUENCE_LIMIT UINT32_C(0x80000000)
#define LAST_FRAGMENT UINT32_C(0x80000000) /* in a record mark */

enum service {
    SERVICE_PRIVACY = 3,
    SERVICE_RT_PRIVACY = 5,
};

enum control {
    CONTROL_DATA = 0,
    CONTROL_INIT = 1,
    CONTROL_DESTROY = 3,
};

/* Values of auth_stat. */
enum denial {
    DENIAL_BAD_CREDENTIAL = 1,
    DENIAL_REJECTED_CREDENTIAL = 2,
    DENIAL_TOO_WEAK = 5,
    DENIAL_FAILED = 7,
    DENIAL_CREDENTIAL_PROBLEM = 13,
    DENIAL_CONTEXT_PROBLEM = 14,
};

/* XDR rounds every item up to four bytes. */
size_t padding_of(size_t size);
void writer_padding(struct writer *out, size_t size);
void writer_padded(struct writer *out, struct span value);
MUST_CHECK int reader_padded(struct reader *in, size_t max, struct span *out);

struct authenticator {
    uint32_t flavor;
    struct span body;
};

void authenticator_encode(struct writer *out, const struct authenticator *authenticator);

/* As far as the credential, which is what a call's verifier signs. */
struct call_header {
    uint32_t xid;
    uint32_t program;
    uint32_t version;
    uint32_t procedure;
    struct authenticator credential;
};

void call_header_encode(struct writer *out, const struct call_header *header);
MUST_CHECK int call_header_decode(struct reader *in, struct call_header *out);
MUST_CHECK int authenticator_decode(struct reader *in, struct authenticator *out);

struct reply_header {
    uint32_t xid;
    bool accepted;
    uint32_t status; /* accept_stat if accepted, else auth_stat, or 0 for another RPC version */
    struct authenticator verifier;
};

MUST_CHECK int reply_header_decode(struct reader *in, struct reply_header *out);

struct gss_credential {
    uint32_t control;
    uint32_t sequence;
    uint32_t service;
    struct span handle;
};

void gss_credential_encode(struct writer *out, const struct gss_credential *credential);
MUST_CHECK int gss_credential_decode(struct span body, struct gss_credential *out);

struct init_result {
    struct span handle;
    uint32_t major;
    uint32_t minor;
    uint32_t window;
    struct span token;
};

void init_result_encode(struct writer *out, const struct init_result *result);
MUST_CHECK int init_result_decode(struct reader *in, struct init_result *out);

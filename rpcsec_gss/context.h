/* Signing and wrapping with an established GSS context, for either end. Thread-safe. */
#pragma once

#include "rpcsec_gss/body.h"

#include <gssapi/gssapi.h>

/* What both ends demand. GSS's own replay checks stay off, since calls overtake each other. */
#define CONTEXT_FLAGS (GSS_C_MUTUAL_FLAG | GSS_C_CONF_FLAG | GSS_C_INTEG_FLAG)

struct context {
    pthread_mutex_t lock; /* a GSS context serves one thread at a time; taken last */
    gss_ctx_id_t gss;
};

/* The body of an RPCSEC_GSS verifier. */
struct mic {
    size_t size;
    uint8_t data[AUTH_BODY_MAX];
};

/* Bytes from malloc. */
struct bytes {
    uint8_t *data;
    size_t size;
};

void bytes_clear(struct bytes *bytes);
void token_clear(gss_buffer_desc *token);
void name_clear(gss_name_t *name);
/* -ENAMETOOLONG unless the name is text of up to 255 bytes. */
MUST_CHECK int name_display(gss_name_t name, char out[256]);

/*
 * When the peer proved its key to the KDC, in Unix time by the KDC's clock, or zero if that is not
 * known. Further tickets and renewals keep that time (RFC 4120, 3.3.3).
 */
int64_t context_login_time(gss_ctx_id_t gss);

MUST_CHECK int context_sign(struct context *context, struct span message, struct mic *out);
MUST_CHECK int context_verify(struct context *context, struct span message,
                              const struct authenticator *verifier);
/* A reply's verifier signs one number. */
MUST_CHECK int context_sign_number(struct context *context, uint32_t number, struct mic *out);
MUST_CHECK int context_verify_number(struct context *context, uint32_t number,
                                     const struct authenticator *verifier);

/*
 * Gives the wrap token as an XDR opaque, which the caller follows with the padded chunks if the
 * draft has any. -EMSGSIZE if a message could not hold them and the largest header.
 */
MUST_CHECK int context_seal(struct context *context, const struct draft *draft, struct bytes *out);
/* Decrypts the rest of a message in place. -EBADMSG unless it is authentic and has this number. */
MUST_CHECK int context_open(struct context *context, enum service service, uint32_t sequence,
                            struct reader *in, struct body *out);

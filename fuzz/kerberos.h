/*
 * Stands in for the GSS library, with no cipher: a token is a fixed word and then the plaintext.
 * A context's first token is its flags and its principal.
 */
#pragma once

#include "rpcsec_gss/channel.h"

/* Whether the tag over a body's chunks passes whatever it is. */
extern bool kerberos_any_tag;

/* Writes the record, with its mark, that a client sends. */
void kerberos_put_call(struct writer *out, struct channel *channel, struct call_numbers numbers,
                       const struct rpc_request *request);
/* Writes the call that makes the first context of an input, and gives the client's end of that. */
struct channel kerberos_put_handshake(struct writer *out, uint32_t program, uint32_t version,
                                      const char *principal);

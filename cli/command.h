/* The commands of rtnfs. Each takes its own name as argv[0], and fills the fault if it fails. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

#define METRICS_LISTEN_HELP "serve /metrics over HTTP at this address until stopped"

MUST_CHECK int command_server(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_init(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_mount(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_unmount(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_sync(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_spool(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_pin(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_unpin(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_snapshot(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_sandbox(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_versions(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_restore_files(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_acl(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_adopt(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_who(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_group(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_status(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_doctor(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_metrics(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_verify(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_ledger(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_decrypt(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_mirror(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_identity(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_passphrase(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_invite(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_join(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_share(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_key(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_rekey(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_lock(int argc, char **argv, struct fault *fault);
MUST_CHECK int command_unlock(int argc, char **argv, struct fault *fault);

/* The rtnfs command: picks the subcommand, and turns its fault into one line and an exit code. */
#include "cli/command.h"
#include "cli/fstab/helper.h"
#include "cli/options.h"
#include "common/log.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static const struct command commands[] = {
    {"init", "create an encrypted volume", command_init},
    {"mount", "mount a volume", command_mount},
    {"unmount", "write everything out and unmount", command_unmount},
    {"sync", "wait until the server has everything", command_sync},
    {"spool", "list, save or discard what could not be delivered", command_spool},
    {"status", "show the state of a mount", command_status},
    {"pin", "keep a folder on this machine, to work on it offline", command_pin},
    {"unpin", "stop keeping it", command_unpin},
    {"snapshot", "take, list, compare and delete snapshots, and set their schedule",
     command_snapshot},
    {"sandbox", "run a program on a view of a volume, and throw its changes away", command_sandbox},
    {"versions", "list the versions of a file that snapshots have", command_versions},
    {"restore", "bring a file or folder back from a snapshot", command_restore_files},
    {"doctor", "find out why a volume does not mount", command_doctor},
    {"metrics", "give the metrics of mounts to Prometheus", command_metrics},
    {"verify", "read and check a whole volume", command_verify},
    {"ledger", "export, import or reset what this machine has seen of a volume", command_ledger},
    {"decrypt", "turn a copy of a stored volume into plain files", command_decrypt},
    {"mirror", "keep a copy of a volume's ciphertext", command_mirror},
    {"invite", "write an invitation to a volume", command_invite},
    {"join", "use an invitation, and save the share", command_join},
    {"share", "save a volume under a name, or list the saved ones", command_share},
    {"identity", "make a key pair for one person", command_identity},
    {"passphrase", "make a strong passphrase", command_passphrase},
    {"key", "say who can open a volume and as what, and replace your key", command_key},
    {"who", "say who made a file, and who last changed it", command_who},
    {"adopt", "take over what someone who was removed has left", command_adopt},
    {"rekey", "encrypt old data again under the newest key", command_rekey},
    {"lock", "make a mount forget its keys", command_lock},
    {"unlock", "give a locked mount its keys again", command_unlock},
    {"acl", "say who may read and write each block of a file", command_acl},
    {"group", "manage the groups that ACLs name", command_group},
    {"server", "set up and run a server", command_server},
    {0},
};

/* Were standard output closed, the next socket would take its place, and be sent a recovery key. */
static int occupy_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            return -errno;
    return 0;
}

static int run(int argc, char **argv, struct fault *fault)
{
    TRY(occupy_standard_descriptors());
    if (helper_is_called(argv[0]))
        exit(helper_main(argc, argv));
    if (argc == 2 && strcmp(argv[1], "--version") == 0) {
        printf("rtnfs %s\n", RTNFS_VERSION);
        return 0;
    }
    return options_dispatch("rtnfs", commands, argc, argv, fault);
}

int main(int argc, char **argv)
{
    struct fault fault = {0};
    int result = run(argc, argv, &fault);

    if (result == OPTIONS_HELPED && fault.kind == FAULT_NONE)
        result = 0;
    if (result >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        result = FAIL(&fault, FAULT_OTHER, "cannot write to standard output; check where it leads");
    if (result >= 0)
        return 0;
    if (fault.kind == FAULT_NONE)
        fault_set(&fault, FAULT_OTHER, "%s", strerror(-result));
    log_error("%s", fault.text);
    return (int)fault.kind;
}

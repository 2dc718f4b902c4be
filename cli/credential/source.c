#include "cli/credential/source.h"

#include "cli/credential/credstore.h"
#include "cli/credential/prompt.h"
#include "client-module/credential/identity.h"
#include "client-module/credential/parse.h"
#include "common/environment.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define TYPED "what was typed"
#define NEW "New passphrase: "
#define REPEAT "Repeat the passphrase: "

enum {
    PROMPTS_MAX = 3
};

static int out_of_memory(struct fault *fault)
{
    return FAIL(fault, FAULT_OTHER, "no locked memory is left for the passphrase; try again");
}

static int read_input(int fd, struct secret *input, const char *origin, struct fault *fault)
{
    size_t size = 0;
    int result =
        fd < 0 ? -errno : fd_read_all(fd, secret_bytes(input), CREDENTIAL_BYTES_MAX, &size);

    if (result == -EFBIG)
        return credential_refuse_length(origin, fault);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot read %s: %s; check its name and permissions",
                    origin, strerror(-result));
    secret_shorten(input, size);
    return 0;
}

static int from_file(const char *path, bool is_identity, struct secret *input,
                     struct credential *out, struct fault *fault)
{
    char origin[512];
    AUTO_CLOSE int fd = -1;
    struct stat status;

    (void)snprintf(origin, sizeof origin, "%s file '%.480s'",
                   is_identity ? "identity" : "passphrase", path);
    fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    TRY(read_input(fd, input, origin, fault));
    TRY(credential_decode(input, origin, is_identity, out, fault));
    if (out->kind == CREDENTIAL_IDENTITIES && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        (status.st_mode & (S_IRGRP | S_IROTH)))
        log_warning("others can read %s; run chmod 600 on it", origin);
    return 0;
}

static int spawn(const char *const *arguments, int output, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t ignored_here;
    int error;

    sigemptyset(&ignored_here);
    sigaddset(&ignored_here, SIGPIPE);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &ignored_here);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&actions);
    error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (!error)
        error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error)
        error = posix_spawn(child, arguments[0], &actions, &attributes, (char *const *)arguments,
                            environment_original());
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return -error;
}

/* Messages use the title, since the arguments may hold the passphrase. */
static int from_program(const char *title, const char *const *arguments, struct secret *input,
                        struct credential *out, struct fault *fault)
{
    char origin[64];
    int status = -1;
    int ends[2];
    pid_t child = -1;
    int result;

    (void)snprintf(origin, sizeof origin, "the output of %s", title);
    if (pipe2(ends, O_CLOEXEC))
        return FAIL(fault, FAULT_OTHER, "cannot run %s: %s; try again", title, strerror(errno));
    result = spawn(arguments, ends[1], &child);
    close(ends[1]);
    if (result < 0) {
        close(ends[0]);
        return FAIL(fault, FAULT_OTHER, "cannot run %s: %s; check %s", title, strerror(-result),
                    arguments[0]);
    }
    result = read_input(ends[0], input, origin, fault);
    close(ends[0]);
    if (result < 0)
        kill(child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    TRY(result);
    if (status != 0)
        return FAIL(fault, FAULT_OTHER, "the %s command failed with %s %d; run it alone to see why",
                    title, WIFEXITED(status) ? "exit code" : "signal",
                    WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    return credential_decode(input, origin, false, out, fault);
}

static int from_credstore(const char *name, struct secret *input, struct credential *out,
                          struct fault *fault)
{
    struct stored_credential stored;
    const char *arguments[] = {"/bin/systemd-creds", "decrypt", "--name", name,
                               stored.path,          "-",       NULL};

    TRY(credstore_find(name, &stored, fault));
    if (stored.is_encrypted)
        return from_program("systemd-creds", arguments, input, out, fault);
    return from_file(stored.path, false, input, out, fault);
}

static int ask(const char *question, struct secret **line, struct fault *fault)
{
    int result;

    *line = secret_new(CREDENTIAL_BYTES_MAX);
    if (!*line)
        return out_of_memory(fault);
    result = prompt_read(question, *line);
    if (result == -EFBIG)
        return credential_refuse_length(TYPED, fault);
    if (result < 0)
        return FAIL(fault, FAULT_USAGE,
                    "no terminal to ask for the passphrase on; use --passfile or --extpass");
    return 0;
}

static int from_terminal(const char *question, struct credential *out, struct fault *fault)
{
    AUTO_SECRET struct secret *line = NULL;

    TRY(ask(question, &line, fault));
    return credential_decode(line, TYPED, false, out, fault);
}

static int check_new(const struct credential *credential, const struct credential_source *source,
                     const char *offer, struct fault *fault)
{
    AUTO_SECRET struct secret *keys = NULL;
    struct span text = secret_span(credential->text);
    int bits;

    if (credential->kind == CREDENTIAL_IDENTITIES)
        return 0;
    if (identity_unsupported(text))
        return identity_parse(text, "the new passphrase", &keys, fault);
    if (recipient_resembles(text))
        return FAIL(fault, FAULT_USAGE,
                    "the new passphrase is a public key, which is no secret; choose another, or %s",
                    offer);
    bits = strength_estimate(credential->text, source->known);
    if (bits < 0)
        return out_of_memory(fault);
    if (bits < STRENGTH_BITS_MIN)
        return FAIL(
            fault, FAULT_USAGE,
            "the new passphrase is too weak: about %d bits of the %d needed, and the server "
            "can guess it offline; use five unrelated words, or %s",
            bits, STRENGTH_BITS_MIN, offer);
    return 0;
}

/* Gives the passphrase once it has been typed again. */
static int confirm(const char *question, const struct secret *passphrase, struct credential *out,
                   struct fault *fault)
{
    TRY(from_terminal(question, out, fault));
    if (!secret_equal(passphrase, out->text))
        return FAIL(fault, FAULT_USAGE, "the two passphrases differ; try again");
    return 0;
}

static int generate_at_terminal(struct credential *out, struct fault *fault)
{
    AUTO_SECRET struct secret *question = secret_new(256);
    AUTO_SECRET struct secret *made = NULL;

    if (!question || strength_generate(&made) < 0)
        return out_of_memory(fault);
    TRY(text_format((char *)secret_bytes(question), secret_span(question).size,
                    "Your passphrase is %.*s\nKeep it somewhere safe. " REPEAT,
                    (int)secret_span(made).size, secret_span(made).data));
    return confirm((char *)secret_bytes(question), made, out, fault);
}

static int choose_at_terminal(const struct credential_source *source, struct credential *out,
                              struct fault *fault)
{
    const char *question = "Press Enter to have a strong passphrase made for you.\n" NEW;

    for (unsigned round = 1;; round++) {
        AUTO_SECRET struct secret *line = NULL;
        AUTO_CREDENTIAL struct credential chosen = {0};
        struct fault refusal;

        TRY(ask(question, &line, fault));
        if (secret_span(line).size == 0)
            return generate_at_terminal(out, fault);
        TRY(credential_decode(line, TYPED, false, &chosen, fault));
        if (check_new(&chosen, source, "leave it empty to have one made", &refusal) == 0)
            return confirm(REPEAT, chosen.text, out, fault);
        if (round == PROMPTS_MAX)
            return FAIL(fault, refusal.kind, "%s", refusal.text);
        log_warning("%s", refusal.text);
        question = NEW;
    }
}

static int from_whoever_mounts(const char *share, struct secret *input, struct credential *out,
                               struct fault *fault)
{
    AUTO_CLOSE int terminal = open("/dev/tty", O_RDWR | O_NOCTTY | O_CLOEXEC);
    char name[512];
    char question[sizeof name + 32];
    const char *arguments[] = {"/bin/systemd-ask-password", "--no-tty", question, NULL};

    text_escape(share, name, sizeof name);
    (void)snprintf(question, sizeof question, "Passphrase for %s:%s", name,
                   terminal < 0 ? "" : " ");
    if (terminal >= 0)
        return from_terminal(question, out, fault);
    /* Only root may put a question to the agents. The folder is sd_booted(3)'s test. */
    if (geteuid() == 0 && access("/run/systemd/system", F_OK) == 0)
        return from_program("systemd-ask-password", arguments, input, out, fault);
    return FAIL(fault, FAULT_USAGE,
                "no terminal to ask for the passphrase on; add passfile=, identity= or credential= "
                "to the options");
}

bool credential_is_given(struct credential_source source)
{
    return source.file || source.command || source.identity || source.credential;
}

int credential_check_source(struct credential_source source, struct fault *fault)
{
    const char *const values[] = {source.file, source.command, source.identity, source.credential};
    static const char *const names[] = {"passfile", "extpass", "identity", "credential"};
    const char *dashes = source.fstab_share ? "" : "--";
    const char *first = NULL;

    for (size_t i = 0; i < COUNT_OF(values); i++) {
        if (values[i] && first)
            return FAIL(fault, FAULT_USAGE, "both %s%s and %s%s are given; choose one", dashes,
                        first, dashes, names[i]);
        if (values[i])
            first = names[i];
    }
    return source.credential ? credstore_check_name(source.credential, fault) : 0;
}

static int from_source(struct credential_source source, struct credential *out, struct fault *fault)
{
    AUTO_SECRET struct secret *input = secret_new(CREDENTIAL_BYTES_MAX);

    if (!input)
        return out_of_memory(fault);
    if (source.command)
        return from_program("--extpass", (const char *[]){"/bin/sh", "-c", source.command, NULL},
                            input, out, fault);
    if (source.credential)
        return from_credstore(source.credential, input, out, fault);
    if (source.file || source.identity)
        return from_file(source.file ? source.file : source.identity, !source.file, input, out,
                         fault);
    return from_whoever_mounts(source.fstab_share, input, out, fault);
}

int credential_read(struct credential_source source, bool is_new, struct credential *out,
                    struct fault *fault)
{
    SCRUB_DEEP_STACK;

    TRY(credential_check_source(source, fault));
    if (!credential_is_given(source) && !source.fstab_share)
        return is_new ? choose_at_terminal(&source, out, fault)
                      : from_terminal("Passphrase or recovery key: ", out, fault);
    TRY(from_source(source, out, fault));
    if (is_new)
        TRY(check_new(out, &source, "make one with 'rtnfs passphrase new FILE'", fault));
    return 0;
}

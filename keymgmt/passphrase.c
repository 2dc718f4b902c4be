#include "keymgmt/passphrase.h"

#include "common/environment.h"
#include "common/files.h"
#include "common/log.h"
#include "common/text.h"
#include "keymgmt/credstore.h"
#include "keymgmt/identity.h"
#include "keymgmt/prompt.h"
#include "keymgmt/recovery.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistr.h>

#define TYPED "what was typed"
#define NEW "New passphrase: "
#define REPEAT "Repeat the passphrase: "

enum {
    PASSPHRASE_BYTES_MAX = 2048,            /* in UTF-8; a terminal cuts a line off at 4,095 */
    INPUT_BYTES_MAX = CREDENTIAL_BYTES_MAX, /* leaves room for UTF-16 and line ends */
    PROMPTS_MAX = 3,
};

static int refuse_length(const char *origin, struct fault *fault)
{
    return FAIL(fault, FAULT_USAGE,
                "%s is too long; a passphrase has at most %d bytes, and an identity file %d",
                origin, PASSPHRASE_BYTES_MAX, CREDENTIAL_BYTES_MAX);
}

static int out_of_memory(struct fault *fault)
{
    return FAIL(fault, FAULT_OTHER, "no locked memory is left for the passphrase; try again");
}

static bool is_utf16(struct span text)
{
    return text.size >= 2 && text.size % 2 == 0 &&
           (memcmp(text.data, "\xff\xfe", 2) == 0 || memcmp(text.data, "\xfe\xff", 2) == 0);
}

/* Windows PowerShell writes UTF-16 unasked. NULL if it is malformed. */
static struct secret *utf8_of_utf16(struct secret *input)
{
    uint16_t *units = (void *)secret_bytes(input);
    size_t count = secret_span(input).size / 2;
    size_t size = 3 * count + 6; /* libunistring wants room for one more character */
    bool swapped = units[0] != 0xfeff;
    AUTO_SECRET struct secret *text = secret_new(size);

    for (size_t i = 0; swapped && i < count; i++)
        units[i] = __builtin_bswap16(units[i]);
    if (!text || !u16_to_u8(units, count, secret_bytes(text), &size))
        return NULL;
    secret_shorten(text, size);
    return TAKE(text);
}

static bool is_line_end(uint8_t byte)
{
    return byte == '\n' || byte == '\r';
}

static bool is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || is_line_end(byte);
}

/* From the start of the first line that is not blank to the end of the last, spaces and all. */
static struct span without_blank_lines(struct span text)
{
    size_t start = 0;
    size_t end = text.size;

    while (start < end && is_blank(text.data[start]))
        start++;
    if (start == end)
        return span_of(text.data, 0);
    while (is_blank(text.data[end - 1]))
        end--;
    while (start > 0 && !is_line_end(text.data[start - 1]))
        start--;
    while (end < text.size && !is_line_end(text.data[end]))
        end++;
    return span_of(text.data + start, end - start);
}

static int extract_identity(struct span text, const char *origin, struct secret **out,
                            struct fault *fault)
{
    AUTO_SECRET struct secret *keys = NULL;

    if (text.size > CREDENTIAL_BYTES_MAX)
        return refuse_length(origin, fault);
    TRY(identity_parse(text, origin, &keys, fault));
    if (identity_unsupported(text))
        log_warning("%s holds %s, which is unsupported; using its classic key", origin,
                    identity_unsupported(text));
    *out = secret_copy(text);
    return *out ? 0 : out_of_memory(fault);
}

static bool has_several_lines(struct span text)
{
    return memchr(text.data, '\n', text.size) || memchr(text.data, '\r', text.size);
}

/* Guesses at nothing: a passphrase that was misread when it was set locks its owner out. */
static int extract(struct secret *input, const char *origin, bool is_identity, struct secret **out,
                   struct fault *fault)
{
    AUTO_SECRET struct secret *converted = NULL;
    struct span text;

    if (is_utf16(secret_span(input)))
        converted = utf8_of_utf16(input);
    text = text_without_bom(secret_span(converted ? converted : input));
    if (is_identity || identity_resembles(text) ||
        (identity_unsupported(text) && has_several_lines(without_blank_lines(text))))
        return extract_identity(text, origin, out, fault);
    text = without_blank_lines(text);
    if (text.size == 0)
        return FAIL(fault, FAULT_USAGE, "%s is empty; give a passphrase or recovery key", origin);
    if (u8_check(text.data, text.size) || memchr(text.data, '\0', text.size))
        return FAIL(fault, FAULT_USAGE, "%s is not UTF-8 text; convert it to UTF-8", origin);
    if (text.size > PASSPHRASE_BYTES_MAX)
        return refuse_length(origin, fault);
    if (has_several_lines(text) && !recovery_resembles(text))
        return FAIL(fault, FAULT_USAGE,
                    "%s has several lines; keep only the passphrase, as 'head -n 1' does", origin);
    *out = secret_copy(text);
    return *out ? 0 : out_of_memory(fault);
}

static int read_input(int fd, struct secret *input, const char *origin, struct fault *fault)
{
    size_t size = 0;
    int result = fd < 0 ? -errno : fd_read_all(fd, secret_bytes(input), INPUT_BYTES_MAX, &size);

    if (result == -EFBIG)
        return refuse_length(origin, fault);
    if (result < 0)
        return FAIL(fault, FAULT_OTHER, "cannot read %s: %s; check its name and permissions",
                    origin, strerror(-result));
    secret_shorten(input, size);
    return 0;
}

static int from_file(const char *path, bool is_identity, struct secret *input, struct secret **out,
                     struct fault *fault)
{
    char origin[512];
    AUTO_CLOSE int fd = -1;
    struct stat status;

    (void)snprintf(origin, sizeof origin, "%s file '%.480s'",
                   is_identity ? "identity" : "passphrase", path);
    fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    TRY(read_input(fd, input, origin, fault));
    TRY(extract(input, origin, is_identity, out, fault));
    if (identity_resembles(secret_span(*out)) && fstat(fd, &status) == 0 &&
        S_ISREG(status.st_mode) && (status.st_mode & (S_IRGRP | S_IROTH)))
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
                        struct secret **out, struct fault *fault)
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
    return extract(input, origin, false, out, fault);
}

static int from_credential(const char *name, struct secret *input, struct secret **out,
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

    *line = secret_new(INPUT_BYTES_MAX);
    if (!*line)
        return out_of_memory(fault);
    result = prompt_read(question, *line);
    if (result == -EFBIG)
        return refuse_length(TYPED, fault);
    if (result < 0)
        return FAIL(fault, FAULT_USAGE,
                    "no terminal to ask for the passphrase on; use --passfile or --extpass");
    return 0;
}

static int from_terminal(const char *question, struct secret **out, struct fault *fault)
{
    AUTO_SECRET struct secret *line = NULL;

    TRY(ask(question, &line, fault));
    return extract(line, TYPED, false, out, fault);
}

static int check_new(const struct secret *credential, const struct passphrase_source *source,
                     const char *offer, struct fault *fault)
{
    AUTO_SECRET struct secret *keys = NULL;
    struct span text = secret_span(credential);
    int bits;

    if (identity_resembles(text) || identity_unsupported(text))
        return identity_parse(text, "the new passphrase", &keys, fault);
    if (recipient_resembles(text))
        return FAIL(fault, FAULT_USAGE,
                    "the new passphrase is a public key, which is no secret; choose another, or %s",
                    offer);
    bits = strength_estimate(credential, source->known);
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

/* *passphrase passes to *out once it has been typed again. */
static int confirm(const char *question, struct secret **passphrase, struct secret **out,
                   struct fault *fault)
{
    AUTO_SECRET struct secret *again = NULL;

    TRY(from_terminal(question, &again, fault));
    if (!secret_equal(*passphrase, again))
        return FAIL(fault, FAULT_USAGE, "the two passphrases differ; try again");
    *out = TAKE(*passphrase);
    return 0;
}

static int generate_at_terminal(struct secret **out, struct fault *fault)
{
    AUTO_SECRET struct secret *question = secret_new(256);
    AUTO_SECRET struct secret *made = NULL;

    if (!question || strength_generate(&made) < 0)
        return out_of_memory(fault);
    TRY(text_format((char *)secret_bytes(question), secret_span(question).size,
                    "Your passphrase is %.*s\nKeep it somewhere safe. " REPEAT,
                    (int)secret_span(made).size, secret_span(made).data));
    return confirm((char *)secret_bytes(question), &made, out, fault);
}

static int choose_at_terminal(const struct passphrase_source *source, struct secret **out,
                              struct fault *fault)
{
    const char *question = "Press Enter to have a strong passphrase made for you.\n" NEW;

    for (unsigned round = 1;; round++) {
        AUTO_SECRET struct secret *line = NULL;
        AUTO_SECRET struct secret *chosen = NULL;
        struct fault refusal;

        TRY(ask(question, &line, fault));
        if (secret_span(line).size == 0)
            return generate_at_terminal(out, fault);
        TRY(extract(line, TYPED, false, &chosen, fault));
        if (check_new(chosen, source, "leave it empty to have one made", &refusal) == 0)
            return confirm(REPEAT, &chosen, out, fault);
        if (round == PROMPTS_MAX)
            return FAIL(fault, refusal.kind, "%s", refusal.text);
        log_warning("%s", refusal.text);
        question = NEW;
    }
}

static int from_whoever_mounts(const char *share, struct secret *input, struct secret **out,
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

bool passphrase_is_given(struct passphrase_source source)
{
    return source.file || source.command || source.identity || source.credential;
}

int passphrase_check_source(struct passphrase_source source, struct fault *fault)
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

static int from_source(struct passphrase_source source, struct secret **out, struct fault *fault)
{
    AUTO_SECRET struct secret *input = secret_new(INPUT_BYTES_MAX);

    if (!input)
        return out_of_memory(fault);
    if (source.command)
        return from_program("--extpass", (const char *[]){"/bin/sh", "-c", source.command, NULL},
                            input, out, fault);
    if (source.credential)
        return from_credential(source.credential, input, out, fault);
    if (source.file || source.identity)
        return from_file(source.file ? source.file : source.identity, !source.file, input, out,
                         fault);
    return from_whoever_mounts(source.fstab_share, input, out, fault);
}

int passphrase_read(struct passphrase_source source, bool is_new, struct secret **out,
                    struct fault *fault)
{
    SCRUB_DEEP_STACK;
    AUTO_SECRET struct secret *credential = NULL;

    TRY(passphrase_check_source(source, fault));
    if (!passphrase_is_given(source) && !source.fstab_share)
        return is_new ? choose_at_terminal(&source, out, fault)
                      : from_terminal("Passphrase or recovery key: ", out, fault);
    TRY(from_source(source, &credential, fault));
    if (is_new)
        TRY(check_new(credential, &source, "make one with 'rtnfs passphrase new FILE'", fault));
    *out = TAKE(credential);
    return 0;
}

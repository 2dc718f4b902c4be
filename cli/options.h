/* The command line of one command: its options, its arguments and its --help. */
#pragma once

#include "common/cleanup.h"
#include "common/fault.h"

#include <stdbool.h>
#include <stddef.h>

/* Exactly one of flag, text and parse is set. */
struct option_spec {
    const char *name;  /* without the dashes; NULL ends the table */
    char letter;       /* the short form, if any */
    const char *value; /* what --help calls the value; NULL for a flag */
    const char *help;
    bool *flag;
    const char **text;                                                   /* may be given once */
    int (*parse)(void *context, const char *value, struct fault *fault); /* may be repeated */
    void *context;
};

#define OPTION_JSON(as_json)                                                                       \
    ((struct option_spec){"json", .flag = (as_json), .help = "print one JSON object"})

struct usage {
    const char *command;               /* as typed after "rtnfs", such as "server init" */
    const char *arguments;             /* one word each, such as "DIR [NAME]" */
    const char *summary;               /* what the command does */
    const struct option_spec *options; /* may be NULL */
    const char *details;               /* more for --help; may be NULL */
    /* If set, the last word stands for any number of arguments, up to argc. Gives that number. */
    size_t *more;
    /* If set, "--" and another program's command line must come last. Gives that. */
    char ***program;
};

/*
 * Applies the options, wherever they stand, and stores one argument for each word of
 * usage->arguments. One in brackets may be left out, and is then not set. A mistake is FAULT_USAGE.
 * For --help it prints the help and returns OPTIONS_HELPED, which TRY passes up to main with the
 * fault still FAULT_NONE: exit code 0.
 */
MUST_CHECK int options_parse(const struct usage *usage, int argc, char **argv,
                             const char **arguments, struct fault *fault);

enum {
    OPTIONS_HELPED = -EALREADY
};

struct command {
    const char *name; /* NULL ends the table */
    const char *summary;
    int (*run)(int argc, char **argv, struct fault *fault);
};

/* Runs the command that argv[1] names. group is "rtnfs", or such as "rtnfs server". */
MUST_CHECK int options_dispatch(const char *group, const struct command *commands, int argc,
                                char **argv, struct fault *fault);

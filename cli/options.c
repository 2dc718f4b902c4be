#include "cli/options.h"

#include <assert.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#define PROGRAM_WORDS " -- COMMAND [ARGS...]"

enum {
    OPTIONS_MAX = 24,
    FIRST_LONG_CODE = 256, /* getopt's code for the first option that has no letter */
    ARGUMENT_CODE = 1,
    HELP_COLUMN = 24,
};

struct getopt_tables {
    struct option longs[OPTIONS_MAX + 2];
    char shorts[2 * OPTIONS_MAX + 4];
    size_t count;
};

static void build_tables(const struct option_spec *specs, struct getopt_tables *out)
{
    /* "-" keeps the order whatever POSIXLY_CORRECT says; ":" reports a missing value. */
    char *next = stpcpy(out->shorts, "-:h");

    for (const struct option_spec *spec = specs; spec && spec->name; spec++) {
        int code = spec->letter ? spec->letter : FIRST_LONG_CODE + (int)out->count;

        assert(out->count < OPTIONS_MAX);
        out->longs[out->count++] =
            (struct option){spec->name, spec->flag ? no_argument : required_argument, NULL, code};
        if (spec->letter)
            *next++ = spec->letter;
        if (spec->letter && !spec->flag)
            *next++ = ':';
    }
    out->longs[out->count] = (struct option){"help", no_argument, NULL, 'h'};
}

static void print_option(const struct option_spec *spec)
{
    int width = spec->letter ? printf("  -%c, ", spec->letter) : printf("  ");

    width += printf("--%s %s", spec->name, spec->value ? spec->value : "");
    printf("%*s %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", spec->help);
}

static int print_help(const struct usage *usage)
{
    printf("Usage: rtnfs %s %s [OPTIONS]%s\n\n%s\n\nOptions:\n", usage->command, usage->arguments,
           usage->program ? PROGRAM_WORDS : "", usage->summary);
    for (const struct option_spec *spec = usage->options; spec && spec->name; spec++)
        print_option(spec);
    print_option(&(struct option_spec){.name = "help", .letter = 'h', .help = "show this help"});
    if (usage->details)
        printf("\n%s\n", usage->details);
    return OPTIONS_HELPED;
}

static size_t count_of(const char *text, char wanted)
{
    size_t count = 0;

    for (; *text; text++)
        count += *text == wanted;
    return count;
}

static int refuse(const struct usage *usage, const char *cause, const char *word,
                  struct fault *fault)
{
    return FAIL(fault, FAULT_USAGE, "%s '%.200s'; see 'rtnfs %s --help'", cause, word,
                usage->command);
}

static int apply(const struct usage *usage, const struct option_spec *spec, const char *word,
                 struct fault *fault)
{
    if (spec->flag) {
        *spec->flag = true;
        return 0;
    }
    if (!*optarg)
        return refuse(usage, "empty value for option", word, fault);
    if (spec->parse)
        return spec->parse(spec->context, optarg, fault);
    assert(spec->text);
    *spec->text = optarg;
    return 0;
}

static size_t find_code(const struct getopt_tables *tables, int code)
{
    size_t index = 0;

    while (index < tables->count && tables->longs[index].val != code)
        index++;
    return index;
}

int options_parse(const struct usage *usage, int argc, char **argv, const char **arguments,
                  struct fault *fault)
{
    struct getopt_tables tables = {0};
    bool seen[OPTIONS_MAX] = {0};
    const size_t words = count_of(usage->arguments, ' ') + (*usage->arguments != '\0');
    const size_t wanted = words - (usage->more ? 1 : count_of(usage->arguments, '['));
    const size_t room = usage->more ? (size_t)argc : words;
    size_t given = 0;

    build_tables(usage->options, &tables);
    optind = 0;
    for (;;) {
        const char *word = argv[optind ? optind : 1];
        int code = getopt_long(argc, argv, tables.shorts, tables.longs, NULL);
        size_t index = find_code(&tables, code);

        if (code == -1)
            break;
        if (code == 'h')
            return print_help(usage);
        if (code == ':')
            return refuse(usage, "missing value for option", word, fault);
        if (code == ARGUMENT_CODE) {
            if (given == room && usage->program)
                return refuse(usage, "missing '--' before", word, fault);
            if (given == room)
                return refuse(usage, "unexpected argument", word, fault);
            arguments[given++] = word;
            continue;
        }
        if (index == tables.count)
            return refuse(usage, "unknown option", word, fault);
        if (seen[index] && usage->options[index].text)
            return refuse(usage, "repeated option", word, fault);
        seen[index] = true;
        TRY(apply(usage, &usage->options[index], word, fault));
    }
    if (usage->program) {
        if (given < wanted || optind == argc)
            return FAIL(fault, FAULT_USAGE, "missing argument; use 'rtnfs %s %s" PROGRAM_WORDS "'",
                        usage->command, usage->arguments);
        *usage->program = argv + optind;
        return 0;
    }
    while (optind < argc && given < room)
        arguments[given++] = argv[optind++];
    if (optind < argc)
        return refuse(usage, "unexpected argument", argv[optind], fault);
    if (given < wanted)
        return FAIL(fault, FAULT_USAGE, "missing argument; use 'rtnfs %s %s'", usage->command,
                    usage->arguments);
    if (usage->more)
        *usage->more = given - wanted;
    return 0;
}

static int print_commands(const char *group, const struct command *commands)
{
    printf("Usage: %s COMMAND [ARGUMENTS]\n\nCommands:\n", group);
    for (const struct command *command = commands; command->name; command++)
        printf("  %-14s %s\n", command->name, command->summary);
    printf("\n'%s COMMAND --help' describes each.\n", group);
    return OPTIONS_HELPED;
}

int options_dispatch(const char *group, const struct command *commands, int argc, char **argv,
                     struct fault *fault)
{
    if (argc < 2)
        return FAIL(fault, FAULT_USAGE, "missing command; see '%s --help'", group);
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)
        return print_commands(group, commands);
    for (const struct command *command = commands; command->name; command++) {
        if (strcmp(argv[1], command->name) == 0)
            return command->run(argc - 1, argv + 1, fault);
    }
    return FAIL(fault, FAULT_USAGE, "unknown %s '%.200s'; see '%s --help'",
                argv[1][0] == '-' ? "option" : "command", argv[1], group);
}

#include "client/cli/options/command.h"

#include "client/output/output.h"
#include "common/base/quantity.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    OPTIONS_MAX = 24,
    HELP_COLUMN = 30,
    HELP_WIDTH = 80
};

static const struct command_option help_option = {"help", 'h', NULL, "print this help"};

static bool was_long;

/* The command's own options, then --help, then NULL. */
static const struct command_option *option_at(const struct command *command, size_t index)
{
    size_t count = 0;

    while (command->options && command->options[count].name && count < OPTIONS_MAX - 1)
        count++;
    if (index < count)
        return &command->options[index];
    return index == count ? &help_option : NULL;
}

static int argument_rule(const struct command_option *option)
{
    if (!option->value)
        return no_argument;
    return option->value[0] == '[' ? optional_argument : required_argument;
}

void command_print_help(const struct command *command)
{
    const struct command_option *option;

    printf("Usage: gpuvalet %s [OPTION...]%s%s\n\n", command->name, command->operands ? " " : "",
           command->operands ? command->operands : "");
    print_wrapped(stdout, command->description ? command->description : command->summary, 0, 0, HELP_WIDTH);
    printf("\nOptions:\n");
    for (size_t i = 0; (option = option_at(command, i)); i++) {
        int used = option->key < OPTION_LONG_ONLY ? printf("  -%c, ", option->key) : printf("      ");

        used += printf("--%s%s%s ", option->name, argument_rule(option) == required_argument ? " " : "",
                       option->value ? option->value : "");
        print_wrapped(stdout, option->help, (size_t)used, HELP_COLUMN, HELP_WIDTH);
    }
}

static _Noreturn void unknown_option(const struct command *command, const char *typed)
{
    const struct command_option *option;
    const char *valid = "";

    for (size_t i = 0; (option = option_at(command, i)); i++)
        valid = format("%s%s--%s", valid, i > 0 ? ", " : "", option->name);
    usage_error("%s has no option '%.*s'; it takes %s", command->name, (int)strcspn(typed, "="), typed, valid);
}

static _Noreturn void wrong_option(const struct command *command, const char *typed)
{
    const struct command_option *option;

    for (size_t i = 0; (option = option_at(command, i)); i++) {
        if (option->key == optopt && option->value)
            usage_error("%s needs a value: --%s %s", typed, option->name, option->value);
        if (option->key == optopt)
            usage_error("--%s takes no value", option->name);
    }
    unknown_option(command, optopt ? format("-%c", optopt) : typed);
}

/* getopt takes any unique prefix, so that --for would mean --force, and a new option could break a script. */
static void refuse_abbreviation(const struct command *command, const char *name, char **argv)
{
    const char *typed = optarg == argv[optind - 1] ? argv[optind - 2] : argv[optind - 1];

    if (strcspn(typed, "=") != strlen("--") + strlen(name))
        unknown_option(command, typed);
}

int command_next_option(const struct command *command, int argc, char **argv)
{
    struct option names[OPTIONS_MAX + 1] = {0};
    const char *letters = command->options_first ? "+" : "";
    const struct command_option *option;
    int index = -1;

    for (size_t i = 0; (option = option_at(command, i)); i++) {
        names[i] = (struct option){option->name, argument_rule(option), NULL, option->key};
        if (option->key < OPTION_LONG_ONLY)
            letters = format("%s%c%.*s", letters, option->key, argument_rule(option), "::");
    }
    opterr = 0;
    int key = getopt_long(argc, argv, letters, names, &index);
    if (key == '?')
        wrong_option(command, argv[optind - 1]);
    was_long = index >= 0;
    if (index >= 0 && names[index].name)
        refuse_abbreviation(command, names[index].name, argv);
    if (key == help_option.key) {
        command_print_help(command);
        exit(output_finish(EX_OK));
    }
    if (key == -1 && !command->operands && optind < argc)
        usage_error("%s takes only options, not '%s'; see `gpuvalet %s --help`", command->name, argv[optind],
                    command->name);
    return key;
}

bool option_was_long(void)
{
    return was_long;
}

void option_take_next_word(int argc, char **argv, bool (*is_value)(const char *word))
{
    if (!optarg && optind < argc && is_value(argv[optind]))
        optarg = argv[optind++];
}

const char *option_time_words(int argc, char **argv)
{
    const char *words = optarg;

    while (optind < argc && argv[optind][0] != '-')
        words = format("%s %s", words, argv[optind++]);
    return words;
}

const char *operand_words(int argc, char **argv)
{
    const char *words = "";

    for (int i = optind; i < argc; i++)
        words = format("%s%s%s", words, i > optind ? " " : "", argv[i]);
    return words;
}

uint64_t option_number(const char *option, const char *text, uint64_t least, uint64_t most)
{
    char *end;

    errno = 0;
    uint64_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || number < least)
        usage_error("%s takes a whole number from %" PRIu64 " up, not '%s'", option, least, text);
    if (errno || number > most)
        usage_error("%s takes at most %" PRIu64 ", not '%s'", option, most, text);
    return number;
}

uint64_t option_duration(const char *option, const char *text)
{
    uint64_t milliseconds = 0;

    if (duration_parse(text, &milliseconds) < 0)
        usage_error("%s takes a duration such as " DURATION_EXAMPLES ", not '%s'", option, text);
    return milliseconds;
}

uint64_t option_length(const char *option, const char *text)
{
    uint64_t milliseconds = option_duration(option, text);

    if (milliseconds == 0)
        usage_error("%s takes a duration longer than '%s', such as " DURATION_EXAMPLES, option, text);
    return milliseconds;
}

uint64_t option_size(const char *option, const char *text)
{
    uint64_t bytes = 0;

    if (size_parse(text, &bytes) < 0)
        usage_error("%s takes a size such as " SIZE_EXAMPLES ", not '%s'", option, text);
    return bytes;
}

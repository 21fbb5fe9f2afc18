/* A command of `gpuvalet`: its options, its help and the function that runs it. The help and the shells' completions
 * come from this table. To add a command, define one in the folder of its family and list it in main.c. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    OPTION_LONG_ONLY = 256, /* keys from here on have no letter */
    OPTION_JSON = OPTION_LONG_ONLY,
    OPTION_FIRST_FREE
};

struct command_option {
    const char *name;
    int key;           /* its letter, or from OPTION_FIRST_FREE on */
    const char *value; /* "DUR"; "[=LEVEL]" where it may be left out; NULL for none */
    const char *help;
};

/* clang-format off */
#define JSON_OPTION {"json", OPTION_JSON, NULL, "print JSON"}
/* clang-format on */

struct command {
    const char *name;
    const char *summary;                  /* a phrase for the list of commands */
    const char *operands;                 /* for the usage line; NULL for none, and then none are accepted */
    const char *description;              /* for --help, which wraps it */
    const struct command_option *options; /* ends with {0}; may be NULL */
    bool options_first;                   /* the first operand ends the options */
    int (*run)(int argc, char **argv);    /* argv[0] is the command's name; returns the exit status */
};

/* The next option's key, with its value in optarg, or -1 with the operands from argv[optind] on. It exits for --help
 * and for an option that is wrong. */
int command_next_option(const struct command *command, int argc, char **argv);

/* Whether the option just read was typed as --name, not as a letter. */
bool option_was_long(void);

/* For an option whose value may be left out, and was: takes the next word as the value, in optarg, if `is_value` says
 * that it is one. getopt would take it for an operand. */
void option_take_next_word(int argc, char **argv, bool (*is_value)(const char *word));

/* optarg with the words after it, up to the next option, as in `--at tomorrow 9:00`. A scratch string. */
const char *option_time_words(int argc, char **argv);

/* The operands with spaces between, as a scratch string. */
const char *operand_words(int argc, char **argv);

void command_print_help(const struct command *command);

/* An option's value. Each exits with a message that names the option and what is valid. */
uint64_t option_number(const char *option, const char *text, uint64_t least, uint64_t most);
uint64_t option_duration(const char *option, const char *text);
uint64_t option_length(const char *option, const char *text); /* a duration other than 0 */
uint64_t option_size(const char *option, const char *text);

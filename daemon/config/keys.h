/* The keys of each kind of section, and how their values are read and written. */
#pragma once

#include "daemon/config/config.h"

enum {
    CONFIG_KEYS_MAX = 48 /* in one section */
};

struct config_key;

struct config_value {
    const struct config_key *key;
    char *text;
    bool was_quoted;
    struct config_names *names;
};

struct config_type {
    /* Fills a zeroed field, alike for texts that mean the same. */
    int (*parse)(const struct config_value *value, void *field, struct error *error);
    void (*print)(const struct config_key *key, const void *field, FILE *out);
    bool (*is_unset)(const void *field); /* NULL where it never is */

    /* In place of print, for a field with users or groups. */
    void (*print_names)(const struct config_names *names, const void *field, FILE *out);
};

struct config_key {
    const char *name; /* NULL ends a table */
    size_t offset;
    size_t size;
    const struct config_type *type;
    const char *const *choices;
    uint64_t least;
    bool may_be_unlimited;
    bool of_groups;
};

extern const struct config_key config_daemon_keys[]; /* of struct config */
extern const struct config_key config_gpu_keys[];    /* of struct gpu_section */
extern const struct config_key config_limits_keys[]; /* of struct user_limits */

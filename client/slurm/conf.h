/* The syntax that slurm.conf and gres.conf share. The strings are scratch. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct strings {
    const char **items;
    size_t count;
};

void strings_add(struct strings *strings, const char *text);
bool strings_have(const struct strings *strings, const char *text);
void strings_free(struct strings *strings);

/* Adds the file's lines without comments, with continued lines joined and included files in their place. */
int slurm_conf_read(const char *path, struct strings *lines);

/* The value of Key=value in a line, or NULL. */
const char *slurm_conf_value(const char *line, const char *key);

/* Whether that is the line's first key, which says what the line describes. */
bool slurm_conf_begins(const char *line, const char *key);

/* Adds each name of a list such as "gpu[01-04,07],login". */
int slurm_list_expand(const char *list, struct strings *names);

/* 1 if the name is in such a list, 0 if not. */
int slurm_list_has(const char *list, const char *name);

/* `name` as seen from the directory of `path`. */
const char *path_beside(const char *path, const char *name);

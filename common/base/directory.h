/* Directories and symbolic links, such as those of sysfs, by formatted path. A function that returns an int gives 0
 * or a negative errno. */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int directory_open(DIR **directory, const char *path_format, ...) __attribute__((format(printf, 2, 3)));

/* Opens nothing, so it also serves for write-only files. */
bool path_exists(const char *path_format, ...) __attribute__((format(printf, 1, 2)));

/* The last part of a link's target; "" on failure. */
int link_name(char *name, size_t size, const char *path_format, ...) __attribute__((format(printf, 3, 4)));

/* Whether `name` is `prefix` and a decimal number, as in "renderD128". */
bool name_number(const char *name, const char *prefix, uint32_t *number);

/* Makes the directory and its missing parents, for their owner alone. It may be there already. */
int directory_make_private(const char *path);

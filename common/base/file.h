/* Small text files, such as those of sysfs and procfs, by formatted path. Each returns a negative errno on failure. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Always close-on-exec. */
int file_open(int flags, const char *path_format, ...) __attribute__((format(printf, 2, 3)));

/* Reads what fits, without trailing white space and NULs, and returns its length. */
ssize_t file_read(char *text, size_t size, const char *path_format, ...) __attribute__((format(printf, 3, 4)));

/* Decimal, or hexadecimal after 0x. */
int file_read_number(uint64_t *number, const char *path_format, ...) __attribute__((format(printf, 2, 3)));

/* Writes to a file that exists, in one call as sysfs and cgroupfs need. */
int file_write(const char *text, const char *path_format, ...) __attribute__((format(printf, 2, 3)));

/* Puts a new file at the path at a stroke, without a sync. Its draft is the path with ".draft" added. */
int file_replace(const char *path, const char *text, mode_t mode);

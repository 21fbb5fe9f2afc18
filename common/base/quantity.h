/* Durations and sizes as people type them, the same on the command line and in the configuration. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define DURATION_FOREVER UINT64_MAX
#define DURATION_MAX (UINT64_C(100) * 366 * 24 * 3600 * 1000) /* short of forever; safe to add to a time */
#define DURATION_EXAMPLES "30s, 90min, 2h, 1h30m, 3d or forever"
#define SIZE_EXAMPLES "512M, 16G or 16GiB"

/* Each returns 0, -EINVAL or -ERANGE. A bare number other than 0 is ambiguous, and refused. */
int duration_parse(const char *text, uint64_t *milliseconds);
int size_parse(const char *text, uint64_t *bytes);

struct quantity_text {
    char text[24];
};

/* Short and rounded, for people: "1h30m", "192G". */
struct quantity_text duration_format(uint64_t milliseconds);
struct quantity_text size_format(uint64_t bytes);

/* The largest size that `bytes` can pass for: itself, or what size_format rounds it up to. */
uint64_t size_nominal(uint64_t bytes);

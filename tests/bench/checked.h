/* For the benchmarks that call the product's own wrappers of the driver. */
#pragma once

#include "common/base/error.h"

#include <err.h>

static struct error error = {"see errno"};

static inline int check(int result, const char *what)
{
    if (result < 0)
        errx(1, "cannot %s (error %d): %s", what, result, error.text);
    return result;
}

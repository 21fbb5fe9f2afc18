/* Sets what gpuvalet_error() returns in this thread. */
#pragma once

#include "client/lib/include/gpuvalet.h"
#include "proto/gpuvalet.pb-c.h"

enum {
    ERROR_TEXT_SIZE = 2048
};

/* Returns `error`, a negative errno, which %m in the format also names. The arguments may include gpuvalet_error(). */
int client_fail(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
int client_fail_memory(void);

/* The daemon's refusal as a negative errno; the second also keeps its message. */
int refusal_errno(const Wire__Error *refusal);
int client_refused(const Wire__Error *refusal);

/* The message of a thread's last failure. Client code returns a negative errno and leaves the words here.
 * libgpuvalet.so has its own copy of this file, which programs read with client_error(). */
#pragma once

#include "proto/gpuvalet.pb-c.h"

enum {
    ERROR_TEXT_SIZE = 2048
};

const char *client_error(void);

/* Returns `error`, a negative errno, which %m in the format also names. The arguments may include client_error(). */
int client_fail(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
int client_fail_memory(void);

/* The daemon's refusal as a negative errno; the second also keeps its message. */
int refusal_errno(const Wire__Error *refusal);
int client_refused(const Wire__Error *refusal);

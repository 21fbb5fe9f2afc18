/* The whole daemon inside the fuzzer, with Enforce=no on a sysfs tree. Its tasks' work is done in this process too.
 */
#pragma once

#include <sys/types.h>

#include "proto/gpuvalet.pb-c.h"
#include "tests/fuzz/fuzz.h"

/* Any process with this pid is alive. */
enum {
    LIVING_PID = 1
};

void daemon_prepare(void);
const char *daemon_state_directory(void);
void daemon_forget(void);

/* Starts it, calls `converse` once it serves, and stops it. */
void daemon_serve(void (*converse)(void));
bool daemon_has_stopped(void);

/* Lets it do all that it can. Its tasks may be left unfinished. */
void daemon_step(bool finish_tasks);

int daemon_connect(uid_t uid);
void daemon_send(int connection, Wire__Request *request);
void daemon_greet(int connection);

/* Reads all that has come, which must be well-formed. Returns whether there was a status. */
bool daemon_read(int connection);

/* It must still answer a newcomer. Returns whether it says that its stored state was damaged. */
bool daemon_check(void);

/* Forking, for code that itself runs in a child of the daemon and never on the event loop. A child's pid is safe to
 * signal until its parent has waited for it. */
#pragma once

#include <sys/types.h>

/* Exits without a result, so that the daemon runs the task again. For when a child could not start or was killed. */
_Noreturn void process_give_up(void);

/* Forks a child that dies with the caller. Calls process_give_up if the fork fails. */
pid_t process_fork_mortal(void);

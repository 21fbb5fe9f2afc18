#include "daemon/host/process/child.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sysexits.h>
#include <unistd.h>

_Noreturn void process_give_up(void)
{
    _exit(EX_TEMPFAIL);
}

pid_t process_fork_mortal(void)
{
    pid_t parent = getpid();
    pid_t child = fork();

    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
        _exit(1);
    if (child < 0)
        process_give_up();
    return child;
}

/*
 * kill-at PID N: traces a daemon and its helpers, and kills the daemon just before the Nth step that any of them takes.
 * A step is a system call whose effect outlasts the daemon. It prints "tracing", a line for each step, and "killed".
 * SIGTERM ends it, and leaves the daemon running.
 */
#include <fcntl.h>
#include <linux/bpf.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) check(condition, #condition)
#define CALL(name, test)        \
    {                           \
        SYS_##name, #name, test \
    }

enum {
    SYSCALL_STOP = SIGTRAP | 0x80,
    TEXT_SIZE = 256,
    RECORD_MAX = 4096
};

struct call {
    pid_t pid;
    const uint64_t *arguments;
    char object[TEXT_SIZE];
};

static void check(bool holds, const char *what)
{
    if (holds)
        return;
    perror(what);
    exit(1);
}

static long trace(int request, pid_t pid, uintptr_t address, uintptr_t data)
{
    return syscall(SYS_ptrace, request, pid, address, data);
}

/* Pipes and eventfds die with the daemon. */
static bool is_to_a_file(struct call *call)
{
    char link[64];

    (void)snprintf(link, sizeof(link), "/proc/%d/fd/%d", call->pid, (int)call->arguments[0]);
    return readlink(link, call->object, sizeof(call->object) - 1) > 0 && call->object[0] == '/';
}

static bool read_at(const char *path, uint64_t offset, void *bytes, size_t size)
{
    int fd = open(path, O_RDONLY);
    bool whole = fd >= 0 && pread(fd, bytes, size, (off_t)offset) == (ssize_t)size;

    if (fd >= 0)
        close(fd);
    return whole;
}

/* Many a record is stored again as it was. */
static bool changes_a_file(struct call *call)
{
    char before[RECORD_MAX], after[RECORD_MAX], memory[64];
    size_t size = call->arguments[2];

    (void)snprintf(memory, sizeof(memory), "/proc/%d/mem", call->pid);
    return is_to_a_file(call) &&
           (size > RECORD_MAX || !read_at(call->object, call->arguments[3], before, size) ||
            !read_at(memory, call->arguments[1], after, size) || memcmp(before, after, size) != 0);
}

/* What goes to the journal or to systemd has an address, the first field of its header. */
static bool is_to_a_client(struct call *call)
{
    long address = 0;

    return trace(PTRACE_PEEKDATA, call->pid, call->arguments[1], (uintptr_t)&address) == 0 && !address;
}

static bool changes_the_gate(struct call *call)
{
    return call->arguments[0] == BPF_MAP_UPDATE_ELEM || call->arguments[0] == BPF_MAP_DELETE_ELEM;
}

static bool is_not_sigcont(struct call *call)
{
    return call->arguments[1] != SIGCONT;
}

static const struct {
    uint64_t number;
    const char *name;
    bool (*counts)(struct call *call); /* NULL for always */
} steps[] = {
    CALL(write, is_to_a_file),
    CALL(pwrite64, changes_a_file),
    CALL(sendmsg, is_to_a_client),
    CALL(bpf, changes_the_gate),
    CALL(kill, is_not_sigcont),
    CALL(pidfd_send_signal, is_not_sigcont),
    CALL(mkdirat, NULL),
    CALL(unlinkat, NULL),
    CALL(renameat, NULL),
    CALL(execve, NULL),
#ifdef SYS_rename
    CALL(rename, NULL),
    CALL(unlink, NULL),
#endif
};

/* Prints it, if it is one. */
static bool is_at_a_step(pid_t pid, pid_t daemon)
{
    struct __ptrace_syscall_info info = {0};
    struct call call = {.pid = pid, .arguments = info.entry.args};

    if (trace(PTRACE_GET_SYSCALL_INFO, pid, sizeof(info), (uintptr_t)&info) < 0 || info.op != PTRACE_SYSCALL_INFO_ENTRY)
        return false;
    for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
        if (steps[i].number == info.entry.nr && (!steps[i].counts || steps[i].counts(&call))) {
            printf("step %s %s %s\n", pid == daemon ? "daemon" : "helper", steps[i].name, call.object);
            return true;
        }
    }
    return false;
}

/* A helper stays stopped until its parent's death has reached it. */
static void kill_daemon(pid_t daemon)
{
    int status = 0;

    CHECK(signal(SIGTERM, SIG_IGN) != SIG_ERR && kill(daemon, SIGKILL) == 0);
    while (waitpid(daemon, &status, __WALL) == daemon && !WIFSIGNALED(status))
        continue;
    puts("killed");
}

/* Other programs, such as workers and udevadm, are let go. */
static void resume(pid_t pid, int status)
{
    int event = status >> 16;
    int signal = event || WSTOPSIG(status) == SYSCALL_STOP ? 0 : WSTOPSIG(status);

    trace(event == PTRACE_EVENT_EXEC ? PTRACE_DETACH : PTRACE_SYSCALL, pid, 0, (uintptr_t)signal);
}

int main(int count, char **words)
{
    const uintptr_t options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEEXEC;
    int status;

    CHECK(count == 3 && setvbuf(stdout, NULL, _IOLBF, 0) == 0);
    pid_t daemon = (pid_t)strtol(words[1], NULL, 10);
    long left = strtol(words[2], NULL, 10);
    CHECK(trace(PTRACE_SEIZE, daemon, 0, options) == 0 && trace(PTRACE_INTERRUPT, daemon, 0, 0) == 0);
    CHECK(waitpid(daemon, &status, __WALL) == daemon);
    resume(daemon, status);
    puts("tracing");
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL)) > 0;) {
        if (!WIFSTOPPED(status))
            continue;
        if (WSTOPSIG(status) == SYSCALL_STOP && is_at_a_step(pid, daemon) && --left == 0) {
            kill_daemon(daemon);
            return 0;
        }
        resume(pid, status);
    }
    puts("it died by itself");
    return 1;
}

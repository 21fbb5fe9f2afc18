#include "daemon/tasks/common/task.h"

#include "common/base/scope.h"
#include "daemon/host/process/spawn.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdalign.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sysexits.h>
#include <unistd.h>

enum {
    PAGE_FD = SPAWN_FIRST_FD,
    REPORT_FD
};

static size_t aligned(size_t size)
{
    return roundup(size, alignof(max_align_t));
}

static size_t page_size(const struct task_kind *kind)
{
    return aligned(sizeof(struct task_page)) + aligned(kind->result_size) + kind->input_size;
}

void *task_page_result(struct task_page *page)
{
    return (char *)page + aligned(sizeof(*page));
}

void *task_page_input(const struct task_kind *kind, struct task_page *page)
{
    return (char *)task_page_result(page) + aligned(kind->result_size);
}

static struct task_page *map_page(const struct task_kind *kind, int fd)
{
    void *page = mmap(NULL, page_size(kind), PROT_READ | PROT_WRITE, MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

    return page == MAP_FAILED ? NULL : page;
}

struct task_page *task_page_new(const struct task_kind *kind, int *fd)
{
    AUTO_CLOSE int file = kind->program ? memfd_create(kind->program, MFD_CLOEXEC) : -1;

    *fd = -1;
    if (kind->program)
        *fd = file < 0 || ftruncate(file, (off_t)page_size(kind)) < 0 ? -errno : fd_take(&file);
    return map_page(kind, MAX(*fd, -1));
}

void task_page_free(const struct task_kind *kind, struct task_page *page)
{
    munmap(page, page_size(kind));
}

/* A child that the daemon died without knowing of would hold on to what the next daemon needs. */
static bool is_heard(const struct task_page *page, int report)
{
    struct pollfd closed = {.fd = report};

    while (poll(&closed, 1, -1) < 0 && errno == EINTR)
        continue;
    return page->heard;
}

static _Noreturn void run(const struct task_kind *kind, const struct host *host, struct task_page *page, int report)
{
    const void *input = task_page_input(kind, page);

    /* The next daemon does the work again, and must not race with this daemon's tasks. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, kind->program ? kind->program : "gpuvalet-helper");
    if (getppid() != page->parent)
        _exit(1);
    page->status = kind->work(host, input, task_page_result(page), &page->error);

    bool stays = kind->stay && page->status >= 0;
    if (stays) {
        prctl(PR_SET_PDEATHSIG, 0);
        (void)signal(SIGPIPE, SIG_IGN);
    }
    bool reported = write(report, "", 1) == 1;
    if (stays && is_heard(page, report)) {
        close(report);
        kind->stay(host, input);
    }
    _exit(!reported);
}

pid_t task_spawn(const struct task_kind *kind, const struct host *host, struct task_page *page, int fd, int report)
{
    const struct gate *gate = &host->gate;
    const int keep[] = {report,         host->cgroup_root, host->helpers_cgroup,
                        gate->settings, gate->nodes,       gate->rules,
                        gate->openers,  gate->marks,       fd};
    const char *const arguments[] = {kind->program, host->options.root, host->options.power_directory, NULL};

    assert(!kind->stay == !kind->program);
    if (kind->program && fd < 0)
        return fd;
    page->parent = getpid();
    pid_t pid = kind->program ? spawn_self(host->tasks_cgroup, arguments, (const int[]){fd, report}, 2)
                              : spawn(host->tasks_cgroup, keep, COUNT_OF(keep));
    if (pid == 0)
        run(kind, host, page, report);
    /* Or each later child would map the page too, and many at once would cost their number squared. */
    (void)madvise(page, page_size(kind), MADV_DONTFORK);
    return pid;
}

_Noreturn void task_program_main(const struct task_kind *kind, int argc, char **argv)
{
    struct task_page *page = argc == 3 ? map_page(kind, PAGE_FD) : NULL;

    if (!page)
        _exit(EX_USAGE);
    close(PAGE_FD);
    run(kind, &(struct host){{.root = argv[1], .power_directory = argv[2]}, GATE_ABSENT, -1, -1, -1}, page, REPORT_FD);
}

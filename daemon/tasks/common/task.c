#include "daemon/tasks/common/task.h"

#include "common/base/scope.h"
#include "daemon/host/process/spawn.h"
#include "daemon/host/process/user_name.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdalign.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

enum {
    PAGE_FD = SPAWN_FIRST_FD,
    REPORT_FD,
    SHARED_PAGE_SIZE = 16 << 20,
    TASKS_PER_HELPER = 1000 /* which bounds what a leak can come to */
};

static size_t aligned(size_t size)
{
    return roundup(size, alignof(max_align_t));
}

static size_t page_size(const struct task_kind *kind)
{
    size_t size = aligned(sizeof(struct task_page)) + aligned(kind->result_size) + kind->input_size;

    assert(!kind->shares_helper || size <= SHARED_PAGE_SIZE);
    return kind->shares_helper ? SHARED_PAGE_SIZE : size;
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
    void *page = mmap(NULL, page_size(kind), PROT_READ | PROT_WRITE,
                      MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS | MAP_NORESERVE : 0), fd, 0);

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

bool task_page_clear(struct task_page *page)
{
    return madvise(page, SHARED_PAGE_SIZE, MADV_REMOVE) == 0;
}

/* A child that the daemon died without knowing of would hold on to what the next daemon needs. */
static bool is_heard(const struct task_page *page, int report)
{
    struct pollfd closed = {.fd = report};

    while (poll(&closed, 1, -1) < 0 && errno == EINTR)
        continue;
    return page->heard;
}

static void begin(const char *name, const struct task_page *page)
{
    /* The next daemon does the work again, and must not race with this daemon's tasks. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, name);
    if (getppid() != page->parent)
        _exit(1);
}

static void work(const struct task_kind *kind, const struct host *host, struct task_page *page)
{
    page->status = kind->work(host, task_page_input(kind, page), task_page_result(page), &page->error);
}

static bool send_report(int report, enum task_report what)
{
    return send(report, &(char){(char)what}, 1, MSG_NOSIGNAL) == 1;
}

static bool has_no_child(void)
{
    return waitpid(-1, NULL, WNOHANG) < 0;
}

/* A failure may have left anything behind. The daemon's addresses are this fork's too, so it names a kind by one. */
static _Noreturn void run(const struct task_kind *kind, const struct host *host, struct task_page *page, int report,
                          const int *keep, size_t keep_count)
{
    begin("gpuvalet-helper", page);
    for (unsigned count = 1;; count++) {
        uintptr_t next;

        work(kind, host, page);
        if (!kind->shares_helper || page->status < 0 || count == TASKS_PER_HELPER || !has_no_child())
            _exit(!send_report(report, HELPER_DONE));
        close_all_but(keep, keep_count);
        user_name_renew_patience();
        if (!send_report(report, HELPER_IDLE) ||
            TEMP_FAILURE_RETRY(recv(report, &next, sizeof(next), MSG_WAITALL)) != sizeof(next))
            _exit(0);
        kind = (const struct task_kind *)next; // NOLINT(performance-no-int-to-ptr)
    }
}

int task_hand_on(const struct task_kind *kind, int socket)
{
    uintptr_t next = (uintptr_t)kind;

    return send(socket, &next, sizeof(next), MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -errno : 0;
}

pid_t task_spawn(const struct task_kind *kind, const struct host *host, struct task_page *page, int fd, int report)
{
    const struct gate *gate = &host->gate;
    const int keep[] = {report,      host->cgroup_root, host->helpers_cgroup, gate->settings, gate->nodes,
                        gate->rules, gate->openers,     gate->marks,          gate->forks,    fd};
    const char *const arguments[] = {kind->program, host->options.root, host->options.power_directory, NULL};

    assert(!kind->stay == !kind->program && (!kind->shares_helper || (!kind->program && fd < 0)));
    if (kind->program && fd < 0)
        return fd;
    page->parent = getpid();
    pid_t pid = kind->program ? spawn_self(host->tasks_cgroup, arguments, (const int[]){fd, report}, 2)
                              : spawn(host->tasks_cgroup, keep, COUNT_OF(keep));
    if (pid == 0)
        run(kind, host, page, report, keep, COUNT_OF(keep));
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

    const struct host host = {{.root = argv[1], .power_directory = argv[2]}, GATE_ABSENT, -1, -1, -1};
    begin(kind->program, page);
    work(kind, &host, page);
    if (page->status < 0)
        _exit(!send_report(REPORT_FD, HELPER_DONE));
    prctl(PR_SET_PDEATHSIG, 0);
    if (send_report(REPORT_FD, HELPER_DONE) && is_heard(page, REPORT_FD)) {
        close(REPORT_FD);
        kind->stay(&host, task_page_input(kind, page));
    }
    _exit(0);
}

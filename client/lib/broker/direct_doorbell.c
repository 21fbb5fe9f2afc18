#include "client/lib/broker/direct_doorbell.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

/* The page is replaced by plain memory, not unmapped, because another thread may be writing to it. */
static void *unmap_when_worker_exits(void *argument)
{
    struct direct_doorbell *doorbell = argument;
    struct pollfd fds[] = {{.fd = doorbell->worker_socket}, {.fd = doorbell->stop, .events = POLLIN}};

    while (poll(fds, 2, -1) <= 0)
        continue;
    (void)mmap(doorbell->page, (size_t)getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
               -1, 0);
    return NULL;
}

/* With all signals blocked, so that the program's signals go to its own threads. */
static int start_thread(struct direct_doorbell *doorbell)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int r = -pthread_create(&doorbell->thread, NULL, unmap_when_worker_exits, doorbell);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return r;
}

void direct_doorbell_open(struct direct_doorbell *doorbell, int dmabuf, int worker_socket)
{
    size_t size = (size_t)getpagesize();
    void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, 0);

    if (page == MAP_FAILED)
        return;
    *doorbell = (struct direct_doorbell){
        .page = page, .worker_socket = worker_socket, .stop = eventfd(0, EFD_CLOEXEC), .owner = getpid()};
    if (doorbell->stop >= 0 && madvise(page, size, MADV_DONTFORK) == 0 && start_thread(doorbell) == 0)
        return;
    if (doorbell->stop >= 0)
        close(doorbell->stop);
    munmap(page, size);
    doorbell->page = NULL;
}

void direct_doorbell_close(struct direct_doorbell *doorbell)
{
    if (!doorbell->page)
        return;
    if (doorbell->owner == getpid()) {
        (void)eventfd_write(doorbell->stop, 1);
        pthread_join(doorbell->thread, NULL);
        munmap(doorbell->page, (size_t)getpagesize());
    }
    close(doorbell->stop);
    doorbell->page = NULL;
}

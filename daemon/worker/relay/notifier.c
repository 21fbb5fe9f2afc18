#include "daemon/worker/relay/notifier.h"

#include "common/base/scope.h"
#include "daemon/worker/kfd/compute_queue.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

static void notify(const struct notifier *notifier)
{
    for (size_t i = 0; i < NOTIFIER_SOCKETS; i++) {
        /* A full socket is readable already, and a closed one has nobody to tell. */
        ssize_t ignored = write(notifier->sockets[i], "", 1);
        (void)ignored;
    }
}

void notifier_fail(struct notifier *notifier, int r, const struct error *cause)
{
    if (atomic_exchange(&notifier->failed, true))
        return;
    TEXT_FORMAT(notifier->page->cause, "%s", cause->text);
    if (r == -EFAULT)
        notifier->page->fault_address = events_fault_address(notifier->queue->gpu->kfd);
    atomic_store(&notifier->page->failure, (uint32_t)-r);
    (void)eventfd_write(notifier->failure_fd, 1);
    notify(notifier);
}

static void *run(void *argument)
{
    struct notifier *notifier = argument;
    const struct queue *queue = notifier->queue;
    struct error error;
    int r = 0;

    while (r == 0 && !atomic_load(&notifier->stopping)) {
        r = event_wait(queue->gpu->kfd, &queue->event, EVENT_FOREVER, &error);
        if (r == 0)
            r = compute_queue_check(queue, &error);
        /* The main thread supplies scratch memory. */
        if (r == 0 && queue->aql.pointers && atomic_load(&queue->aql.pointers->inactive.value) != 0)
            (void)eventfd_write(notifier->failure_fd, 1);
        if (r < 0)
            notifier_fail(notifier, r, &error);
        else
            notify(notifier);
    }
    return NULL;
}

static int make_socket(int *reader, int *writer)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return -errno;
    *reader = ends[0];
    *writer = ends[1];
    /* The smallest buffer, since the client need never read the socket. */
    (void)setsockopt(*writer, SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));
    /* Otherwise the client could send descriptors through the socket, which the worker would have to close. */
    return shutdown(*writer, SHUT_RD) < 0 ? -errno : 0;
}

int notifier_start(struct notifier *notifier, const struct queue *queue, struct doorbell_page *page, int failure_fd,
                   int readers[NOTIFIER_SOCKETS], struct error *error)
{
    int r = 0;

    *notifier = (struct notifier){.queue = queue, .page = page, .failure_fd = failure_fd};
    for (size_t i = 0; i < NOTIFIER_SOCKETS; i++)
        readers[i] = notifier->sockets[i] = -1;
    for (size_t i = 0; i < NOTIFIER_SOCKETS && r == 0; i++)
        r = make_socket(&readers[i], &notifier->sockets[i]);
    if (r == 0)
        r = -pthread_create(&notifier->thread, NULL, run, notifier);
    notifier->running = r == 0;
    if (r == 0)
        return 0;
    for (size_t i = 0; i < NOTIFIER_SOCKETS; i++)
        scope_close(&readers[i]);
    notifier_stop(notifier);
    return error_set(error, r, "cannot start to watch a queue: %m");
}

void notifier_stop(struct notifier *notifier)
{
    if (!notifier->queue)
        return;
    if (notifier->running) {
        atomic_store(&notifier->stopping, true);
        event_set(notifier->queue->gpu->kfd, &notifier->queue->event);
        pthread_join(notifier->thread, NULL);
    }
    for (size_t i = 0; i < NOTIFIER_SOCKETS; i++)
        scope_close(&notifier->sockets[i]);
    *notifier = (struct notifier){0};
}

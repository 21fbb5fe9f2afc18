/* sharing-client GPU: takes a shared brokered lease, and obeys one command a line. For test_sharing.py
 * and test_quotas.py. */
#include "tests/support/kernels/kernels.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <gpuvalet.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OK(call) ((call) == 0 ? (void)0 : errx(1, "line %d: %s", __LINE__, gpuvalet_error()))

enum {
    PAGE = 4096,
    LATCH = 1023,
    MIB = 1 << 20,
};

static struct gpuvalet_lease *lease;
static struct gpuvalet_queue *queue;
static struct gpuvalet_code *code;
static struct gpuvalet_buffer *page, *taken;
static volatile uint32_t *words;
static uint64_t ticket;

static void take_lease(const char *gpu)
{
    struct gpuvalet_request *request;

    OK(gpuvalet_request_new(&request));
    OK(gpuvalet_request_set_gpus(request, gpu));
    gpuvalet_request_set_shared(request, true);
    gpuvalet_request_set_wait(request, 0);
    OK(gpuvalet_lease_acquire(GPUVALET_BROKERED, request, &lease));
    gpuvalet_request_free(request);
    OK(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, PAGE, &queue));
    if (strcmp(gpuvalet_queue_target(queue), "gfx942") == 0)
        OK(gpuvalet_code_load(lease, 0, kernels_gfx942, kernels_gfx942_size, &code));
    else
        OK(gpuvalet_code_load(lease, 0, kernels_gfx1100, kernels_gfx1100_size, &code));
    OK(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, PAGE, &page));
    OK(gpuvalet_buffer_map(page, (void **)&words));
}

static void launch(const char *name, const uint64_t *arguments, size_t size)
{
    static const uint32_t one[3] = {1, 1, 1};
    const struct gpuvalet_kernel *kernel;

    OK(gpuvalet_code_kernel(code, name, &kernel));
    OK(gpuvalet_queue_launch(queue, kernel, one, one, 0, arguments, size, &ticket));
}

static void store(void)
{
    words[LATCH] = 1;
    launch("store", (uint64_t[]){gpuvalet_buffer_address(page), ticket + 1}, 16);
    OK(gpuvalet_queue_wait(queue, ticket, -1));
    if (words[0] != ticket)
        errx(1, "the kernel stored %u", words[0]);
}

static void await_end(void)
{
    while (gpuvalet_lease_dispatch(lease) != GPUVALET_ENDED)
        poll(&(struct pollfd){.fd = gpuvalet_lease_fd(lease), .events = POLLIN}, 1, -1);
    printf("ended: %s\n", gpuvalet_lease_reason(lease));
}

static bool is_granted(int r)
{
    if (r != -EDQUOT)
        OK(r);
    return r == 0;
}

static void take_all(const char *what)
{
    enum gpuvalet_memory memory = strcmp(what, "vram\n") == 0 ? GPUVALET_VRAM : GPUVALET_GTT;
    unsigned long long amount = 0;

    if (strcmp(what, "sdma\n") == 0) {
        while (is_granted(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, PAGE, &(struct gpuvalet_queue *){NULL})))
            amount++;
    } else { /* short of the last megabyte, which leaves room for rings */
        struct gpuvalet_buffer *room = NULL;
        (void)is_granted(gpuvalet_buffer_new(lease, 0, memory, MIB / 8, &room));
        for (uint64_t size = UINT64_C(1) << 40; size >= MIB; size /= 2)
            amount += is_granted(gpuvalet_buffer_new(lease, 0, memory, size, &taken)) ? size : 0;
        gpuvalet_buffer_free(room);
    }
    printf("got %llu\n", amount);
}

static void tell_gtt_in_use(void)
{
    if (is_granted(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, UINT64_MAX, &taken)))
        errx(1, "there is no limit");
    printf("got %llu\n", strtoull(strstr(gpuvalet_error(), " and ") + 5, NULL, 10));
}

/* It has all of our buffers, and ignores TERM. */
static void fork_idle_child(void)
{
    void (*before)(int) = signal(SIGTERM, SIG_IGN);
    pid_t child = fork();

    if (child == 0 && close_range(0, STDERR_FILENO, 0) == 0)
        pause();
    (void)signal(SIGTERM, before);
    printf("got %d\n", child);
}

static void obey(const char *command)
{
    if (strcmp(command, "store\n") == 0) {
        store();
    } else if (strcmp(command, "spin\n") == 0) { /* until the next store */
        words[LATCH] = 0;
        launch("hold", (uint64_t[]){gpuvalet_buffer_address(page) + sizeof(*words) * LATCH}, 8);
    } else if (strcmp(command, "allocate\n") == 0) {
        for (int i = 0; i < 20; i++)
            OK(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, PAGE, &(struct gpuvalet_buffer *){NULL}));
    } else if (strcmp(command, "import-stuck-file\n") == 0) {
        if (gpuvalet_buffer_import(lease, open("/tmp/stuck", O_RDWR), &taken) != -EINVAL)
            errx(1, "the file was not refused as such: %s", gpuvalet_error());
    } else if (strncmp(command, "take-all ", 9) == 0) {
        take_all(command + 9);
    } else if (strcmp(command, "take-vram\n") == 0 || strcmp(command, "take-host\n") == 0) {
        OK(gpuvalet_buffer_new(lease, 0, command[5] == 'v' ? GPUVALET_VRAM : GPUVALET_HOST, 64UL * MIB, &taken));
    } else if (strcmp(command, "free-vram\n") == 0) {
        gpuvalet_buffer_free(taken);
    } else if (strcmp(command, "gtt-in-use\n") == 0) {
        tell_gtt_in_use();
    } else if (strcmp(command, "fork\n") == 0) {
        fork_idle_child();
    } else if (strcmp(command, "await-end\n") == 0) {
        await_end();
    } else {
        errx(2, "unknown command %s", command);
    }
}

int main(int argc, char **argv)
{
    char line[64];

    if (argc != 2)
        return 2;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    take_lease(argv[1]);
    printf("leased %llu\n", (unsigned long long)gpuvalet_lease_id(lease));
    while (fgets(line, sizeof(line), stdin)) {
        obey(line);
        printf("done %s", line);
    }
    gpuvalet_lease_free(lease);
    return 0;
}

/* memory-client GPUS SCENARIO...: runs the scenarios, in order, on one brokered lease. For test_broker_memory.py. */
#include "scenario.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <gpuvalet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PAGE = 4096,
    MIB = 1 << 20,
    SIZE_SEALS = F_SEAL_SHRINK | F_SEAL_GROW,
    PATIENCE_MS = 60000,
};

static struct gpuvalet_lease *lease;
static struct gpuvalet_queue *queue;

static struct gpuvalet_lease *take(const char *gpus)
{
    struct gpuvalet_request *request;
    struct gpuvalet_lease *taken;

    OK(gpuvalet_request_new(&request));
    OK(gpuvalet_request_set_gpus(request, gpus));
    OK(gpuvalet_lease_acquire(GPUVALET_BROKERED, request, &taken));
    gpuvalet_request_free(request);
    return taken;
}

static struct gpuvalet_buffer *new_buffer(enum gpuvalet_memory memory, uint64_t size)
{
    struct gpuvalet_buffer *buffer;

    OK(gpuvalet_buffer_new(lease, 0, memory, size, &buffer));
    return buffer;
}

static int new_memfd(off_t size, int seals)
{
    int fd = memfd_create("test", MFD_ALLOW_SEALING);

    CHECK(fd >= 0 && ftruncate(fd, size) == 0 && fcntl(fd, F_ADD_SEALS, seals) == 0);
    return fd;
}

static void fill(struct gpuvalet_queue *which, struct gpuvalet_buffer *buffer, uint32_t pattern)
{
    uint64_t ticket;

    OK(gpuvalet_queue_fill(which, buffer, 0, pattern, PAGE, &ticket));
    OK(gpuvalet_queue_wait(which, ticket, PATIENCE_MS));
}

static uint32_t last_filled_word(struct gpuvalet_buffer *buffer)
{
    uint32_t word;

    OK(gpuvalet_buffer_read(buffer, PAGE - 4, &word, 4));
    return word;
}

static void host(void)
{
    struct gpuvalet_buffer *buffer = new_buffer(GPUVALET_HOST, 2UL * MIB);
    uint32_t *words;

    OK(gpuvalet_buffer_map(buffer, (void **)&words));
    CHECK((uintptr_t)words % (2UL * MIB) == 0 && gpuvalet_buffer_address(buffer) % (2UL * MIB) == 0);
    CHECK(gpuvalet_buffer_size(buffer) == 2UL * MIB && words[1] == 0);
    fill(queue, buffer, 7);
    CHECK(words[1] == 7);
    gpuvalet_buffer_free(buffer);

    int fd = new_memfd(PAGE, SIZE_SEALS);
    uint32_t word;
    OK(gpuvalet_buffer_import(lease, fd, &buffer));
    CHECK(gpuvalet_buffer_memory(buffer) == GPUVALET_HOST);
    fill(queue, buffer, 8);
    CHECK(pread(fd, &word, 4, 100) == 4 && word == 8);
    gpuvalet_buffer_free(buffer);
}

/* Where the host has set huge pages aside. */
static void huge(void)
{
    struct gpuvalet_buffer *buffer = new_buffer(GPUVALET_HOST, 2UL * MIB);
    struct stat file;

    CHECK(fstat(gpuvalet_buffer_fd(buffer), &file) == 0 && file.st_blksize == 2L * MIB);
    fill(queue, buffer, 9);
    CHECK(last_filled_word(buffer) == 9);
    gpuvalet_buffer_free(buffer);
}

static void wrong_imports(void)
{
    struct gpuvalet_buffer *buffer;
    char path[32];

    REFUSED(gpuvalet_buffer_import(lease, new_memfd(PAGE, F_SEAL_GROW), &buffer), EINVAL, "F_SEAL_SHRINK");
    REFUSED(gpuvalet_buffer_import(lease, new_memfd(PAGE, SIZE_SEALS | F_SEAL_WRITE), &buffer), EACCES, "writing");
    REFUSED(gpuvalet_buffer_import(lease, new_memfd(PAGE + 1, SIZE_SEALS), &buffer), EINVAL, "whole pages");
    REFUSED(gpuvalet_buffer_import(lease, new_memfd(0, SIZE_SEALS), &buffer), EINVAL, "at least one");
    REFUSED(gpuvalet_buffer_import(lease, new_memfd(INT64_MAX - PAGE + 1, SIZE_SEALS), &buffer), EDQUOT, "limit");
    REFUSED(gpuvalet_buffer_import(lease, open("/dev/null", O_RDWR), &buffer), EINVAL, "neither");
    REFUSED(gpuvalet_buffer_import(lease, -1, &buffer), EBADF, "descriptor -1");
    snprintf(path, sizeof(path), "/proc/self/fd/%d", new_memfd(PAGE, SIZE_SEALS));
    REFUSED(gpuvalet_buffer_import(lease, open(path, O_RDONLY), &buffer), EACCES, "reading and writing");
}

/* On GPU 0, with GPU 1 free. */
static void dmabufs(void)
{
    struct gpuvalet_buffer *vram = new_buffer(GPUVALET_VRAM, PAGE), *again, *gtt, *foreign, *imported;
    struct gpuvalet_lease *other = take("1");

    OK(gpuvalet_buffer_import(lease, gpuvalet_buffer_fd(vram), &again));
    CHECK(gpuvalet_buffer_memory(again) == GPUVALET_VRAM && gpuvalet_buffer_gpu(again) == 0);
    fill(queue, again, 11);
    CHECK(last_filled_word(vram) == 11);

    OK(gpuvalet_buffer_new(other, 0, GPUVALET_VRAM, PAGE, &foreign));
    REFUSED(gpuvalet_buffer_import(lease, gpuvalet_buffer_fd(foreign), &imported), EXDEV, "not in this lease");
    OK(gpuvalet_buffer_new(other, 0, GPUVALET_GTT, PAGE, &gtt));
    OK(gpuvalet_buffer_import(lease, gpuvalet_buffer_fd(gtt), &imported));
    fill(queue, imported, 12);
    CHECK(last_filled_word(gtt) == 12);
    gpuvalet_lease_free(other);
    CHECK(last_filled_word(imported) == 12);
}

/* Of descriptor 9. */
static void inherited(void)
{
    struct gpuvalet_buffer *buffer;

    OK(gpuvalet_buffer_import(lease, 9, &buffer));
    fill(queue, buffer, 15);
    CHECK(last_filled_word(buffer) == 15);
}

static void linked(void)
{
    struct gpuvalet_buffer *vram = new_buffer(GPUVALET_VRAM, PAGE);
    struct gpuvalet_queue *peer;

    OK(gpuvalet_queue_new(lease, 1, GPUVALET_SDMA, 0, &peer));
    REFUSED(gpuvalet_queue_fill(peer, vram, 0, 1, PAGE, NULL), EINVAL, "gpuvalet_buffer_share");
    REFUSED(gpuvalet_buffer_share(vram, 2), EINVAL, "no GPU 2");
    OK(gpuvalet_buffer_share(vram, 1));
    OK(gpuvalet_buffer_share(vram, 1));
    fill(peer, vram, 13);
    CHECK(last_filled_word(vram) == 13);
    gpuvalet_buffer_free(vram);
}

static void unlinked(void)
{
    REFUSED(gpuvalet_buffer_share(new_buffer(GPUVALET_VRAM, PAGE), 1), EXDEV, "neither XGMI nor PCIe");
}

/* Several pieces, none of them aligned, into memory that must start as zero. */
static void staging(void)
{
    enum {
        SIZE = MIB + MIB / 2 + 13,
        MARGIN = 3
    };
    static unsigned char sent[SIZE], got[SIZE + 2 * MARGIN], zeros[sizeof(got)];
    struct gpuvalet_buffer *vram = new_buffer(GPUVALET_VRAM, sizeof(got));

    memset(got, 0xff, sizeof(got));
    OK(gpuvalet_buffer_read(vram, 0, got, sizeof(got)));
    OK(memcmp(got, zeros, sizeof(got)));
    for (size_t i = 0; i < SIZE; i++)
        sent[i] = (unsigned char)(1 + i % 251);
    OK(gpuvalet_buffer_write(vram, MARGIN, sent, SIZE));
    OK(gpuvalet_buffer_read(vram, 0, got, sizeof(got)));
    CHECK(memcmp(got + MARGIN, sent, SIZE) == 0 && got[MARGIN - 1] == 0 && got[MARGIN + SIZE] == 0);
    REFUSED(gpuvalet_buffer_read(vram, 1, got, sizeof(got)), EINVAL, "do not fit");
    REFUSED(gpuvalet_buffer_write(vram, UINT64_MAX, sent, 2), EINVAL, "do not fit");
    gpuvalet_buffer_free(vram);
}

/* With 2 MiB of VRAM, 4 MiB of host memory and 2 queues. The first queue takes two pages. */
static void limits(void)
{
    struct gpuvalet_buffer *buffer, *own = new_buffer(GPUVALET_HOST, 2UL * MIB);
    struct gpuvalet_queue *more;

    new_buffer(GPUVALET_VRAM, MIB);
    REFUSED(gpuvalet_buffer_new(lease, 0, GPUVALET_VRAM, MIB + 1, &buffer), EDQUOT,
            "the limit is 2097152 bytes and 1048576 are in use");
    REFUSED(gpuvalet_buffer_new(lease, 0, GPUVALET_HOST, 2UL * MIB, &buffer), EDQUOT,
            "the limit is 4194304 bytes and 2105344 are in use");
    REFUSED(gpuvalet_buffer_new(lease, 0, GPUVALET_GTT, 2UL * MIB, &buffer), EDQUOT, "2105344 are in use");
    gpuvalet_buffer_free(own);
    new_buffer(GPUVALET_GTT, 2UL * MIB);
    OK(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, PAGE, &more));
    REFUSED(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, PAGE, &more), EDQUOT, "the limit is 2 and 2 are in use");
}

static void check_doorbell(enum gpuvalet_doorbell kind)
{
    struct gpuvalet_buffer *gtt = new_buffer(GPUVALET_GTT, PAGE);

    CHECK(gpuvalet_queue_doorbell_kind(queue) == kind);
    fill(queue, gtt, 14);
    CHECK(last_filled_word(gtt) == 14);
    gpuvalet_buffer_free(gtt);
}

static void relayed(void)
{
    check_doorbell(GPUVALET_DOORBELL_RELAYED);
}

static void direct(void)
{
    check_doorbell(GPUVALET_DOORBELL_DIRECT);
}

/* More than the worker's book has entries. */
static void many_queues(void)
{
    for (int i = 0; i < 34; i++) {
        gpuvalet_queue_free(queue);
        OK(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, PAGE, &queue));
    }
}

/* Waits for a word that stays 0. */
static void hang(void)
{
    uint64_t address = gpuvalet_buffer_address(new_buffer(GPUVALET_GTT, PAGE)), ticket;
    const uint32_t packet[] = {0xb0000008, (uint32_t)address, (uint32_t)(address >> 32), 1, UINT32_MAX, 0x0fff0004};

    OK(gpuvalet_lease_set_hang_limit(lease, 100));
    OK(gpuvalet_queue_submit(queue, packet, sizeof(packet), &ticket));
    REFUSED(gpuvalet_queue_wait(queue, ticket, PATIENCE_MS), EDEADLK, "no progress");
}

/* The allocation waits for a line of input. */
static void late_vram(void)
{
    printf("ready\n");
    CHECK(getchar() == '\n');
    struct gpuvalet_buffer *vram = new_buffer(GPUVALET_VRAM, MIB);
    fill(queue, vram, 16);
    CHECK(last_filled_word(vram) == 16);
}

/* Makes no call until its input ends, like a child that it forks. */
static void idle(void)
{
    char byte;
    pid_t child = fork();

    if (child != 0)
        printf("idle\n");
    while (read(STDIN_FILENO, &byte, 1) > 0)
        continue;
    if (child == 0)
        _exit(0);
    CHECK(waitpid(child, NULL, 0) == child);
}

static const struct scenario scenarios[] = {
    {"host", host},         {"huge", huge},           {"wrong-imports", wrong_imports},
    {"dma-bufs", dmabufs},  {"inherited", inherited}, {"linked", linked},
    {"unlinked", unlinked}, {"staging", staging},     {"limits", limits},
    {"relayed", relayed},   {"direct", direct},       {"many-queues", many_queues},
    {"hang", hang},         {"late-vram", late_vram}, {"idle", idle},
};

static void run(const char *name)
{
    run_scenario(scenarios, sizeof(scenarios) / sizeof(scenarios[0]), name);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(64, "usage: memory-client GPUS SCENARIO...");
    setvbuf(stdout, NULL, _IOLBF, 0);
    lease = take(argv[1]);
    OK(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, PAGE, &queue));
    for (int i = 2; i < argc; i++)
        run(argv[i]);
    gpuvalet_lease_free(lease);
    return 0;
}

/*
 * Holds a GPU in the ways that tenants and monitors do: gpu-holder RENDER_NODE STEP... [-- COMMAND...].
 * It opens the node, takes the steps, and then runs the command, or prints "holding PID" and waits for its input to
 * end.
 */
#include <amdgpu_drm.h>
#include <fcntl.h>
#include <linux/kfd_ioctl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define PAGE 4096UL
#define MIB (1UL << 20)
#define MARK 0x5ec2e7ab
#define DISCARDABLE (1 << 12)
#define PM4_NOP 0xffff1000
#define PM4_DMA_DATA 0xc0055000
#define WORD_TO_GDS 0xc0100000
#define CHECK(condition) check(condition, #condition)

static int render = -1;
static int kfd = -1;
static struct {
    uint32_t handle;
    uint64_t size;
    volatile uint32_t *words;
} vram;

static void check(int holds, const char *what)
{
    if (holds)
        return;
    perror(what);
    exit(1);
}

/* A copy goes where /proc does not show it: into the socket given, or into one of our own. */
static void send_copy(int fd, const char *socket)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    char byte = 0;
    struct msghdr message = {NULL, 0, &(struct iovec){&byte, 1}, 1, &control, sizeof(control), 0};
    int ends[2] = {socket ? (int)strtol(socket, NULL, 10) : -1};

    CHECK(socket || socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
    CHECK(sendmsg(ends[0], &message, 0) == 1);
}

static void park(const char *socket)
{
    send_copy(render, socket);
}

static uint32_t *new_page(uint32_t *handle)
{
    union drm_amdgpu_gem_create create = {.in = {.bo_size = PAGE, .alignment = PAGE, .domains = AMDGPU_GEM_DOMAIN_GTT}};

    CHECK(ioctl(render, DRM_IOCTL_AMDGPU_GEM_CREATE, &create) == 0);
    union drm_amdgpu_gem_mmap offset = {.in = {.handle = *handle = create.out.handle}};
    CHECK(ioctl(render, DRM_IOCTL_AMDGPU_GEM_MMAP, &offset) == 0);
    uint32_t *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, render, (off_t)offset.out.addr_ptr);
    CHECK(page != MAP_FAILED);
    return page;
}

static void map(const char *unused)
{
    (void)unused;
    new_page(&(uint32_t){0});
}

/* Puts a job on a compute ring of the kernel, as Mesa would, and does not wait for it. `used` is a buffer, or 0. */
static void run_job(const uint32_t *words, size_t size, uint32_t used)
{
    struct drm_amdgpu_bo_list_entry buffers[] = {{0}, {used, 0}};
    union drm_amdgpu_ctx context = {.in.op = AMDGPU_CTX_OP_ALLOC_CTX};

    memcpy(new_page(&buffers[0].bo_handle), words, size);
    struct drm_amdgpu_gem_va mapping = {.handle = buffers[0].bo_handle,
                                        .operation = AMDGPU_VA_OP_MAP,
                                        .flags = AMDGPU_VM_PAGE_READABLE | AMDGPU_VM_PAGE_EXECUTABLE,
                                        .va_address = 1 << 30,
                                        .map_size = PAGE};
    struct drm_amdgpu_bo_list_in list = {
        .bo_number = used ? 2 : 1, .bo_info_size = sizeof(*buffers), .bo_info_ptr = (uintptr_t)buffers};
    struct drm_amdgpu_cs_chunk_ib job = {
        .va_start = mapping.va_address, .ib_bytes = size, .ip_type = AMDGPU_HW_IP_COMPUTE};
    const struct drm_amdgpu_cs_chunk chunks[] = {{AMDGPU_CHUNK_ID_BO_HANDLES, sizeof(list) / 4, (uintptr_t)&list},
                                                 {AMDGPU_CHUNK_ID_IB, sizeof(job) / 4, (uintptr_t)&job}};
    const uint64_t pointers[] = {(uintptr_t)&chunks[0], (uintptr_t)&chunks[1]};

    CHECK(ioctl(render, DRM_IOCTL_AMDGPU_GEM_VA, &mapping) == 0 && ioctl(render, DRM_IOCTL_AMDGPU_CTX, &context) == 0);
    union drm_amdgpu_cs submission = {.in = {context.out.alloc.ctx_id, .num_chunks = 2, .chunks = (uintptr_t)pointers}};
    CHECK(ioctl(render, DRM_IOCTL_AMDGPU_CS, &submission) == 0);
}

static void submit(const char *unused)
{
    (void)unused;
    run_job(&(uint32_t){PM4_NOP}, sizeof(uint32_t), 0);
}

static uint32_t new_buffer(uint64_t size, uint32_t domain, uint64_t flags)
{
    union drm_amdgpu_gem_create create = {.in = {size, PAGE, domain, flags}};

    CHECK(ioctl(render, DRM_IOCTL_AMDGPU_GEM_CREATE, &create) == 0);
    return create.out.handle;
}

static void mark_gds(const char *unused)
{
    const uint32_t fill[] = {PM4_DMA_DATA, WORD_TO_GDS, MARK, 0, 0, 0, PAGE};

    (void)unused;
    run_job(fill, sizeof(fill), new_buffer(PAGE, AMDGPU_GEM_DOMAIN_GDS, 0));
}

static void map_vram(uint64_t offset)
{
    vram.words = mmap(NULL, vram.size, PROT_READ | PROT_WRITE, MAP_SHARED, render, (off_t)offset);
    CHECK(vram.words != MAP_FAILED);
}

/* The driver drops it, unwiped, when memory runs short. */
static void take_vram(const char *mib)
{
    vram.size = strtoul(mib ? mib : "", NULL, 10) * MIB;
    vram.handle = new_buffer(vram.size, AMDGPU_GEM_DOMAIN_VRAM, AMDGPU_GEM_CREATE_CPU_ACCESS_REQUIRED | DISCARDABLE);
    union drm_amdgpu_gem_mmap offset = {.in.handle = vram.handle};
    CHECK(ioctl(render, DRM_IOCTL_AMDGPU_GEM_MMAP, &offset) == 0);
    map_vram(offset.out.addr_ptr);
}

/* Gives the GPU an address for that VRAM. Only then does Linux 6.12 count it in fdinfo. */
static void bind_vram(const char *unused)
{
    struct drm_amdgpu_gem_va mapping = {.handle = vram.handle,
                                        .operation = AMDGPU_VA_OP_MAP,
                                        .flags = AMDGPU_VM_PAGE_READABLE,
                                        .va_address = 1ULL << 36,
                                        .map_size = vram.size};

    (void)unused;
    CHECK(ioctl(render, DRM_IOCTL_AMDGPU_GEM_VA, &mapping) == 0);
}

static size_t words_between_marks(void)
{
    return (vram.size > 4096 * MIB ? 4 * MIB : MIB) / sizeof(*vram.words);
}

static void mark(const char *unused)
{
    (void)unused;
    for (size_t i = 0; i < vram.size / sizeof(*vram.words); i += words_between_marks())
        vram.words[i] = MARK;
}

static void count_marks(const char *unused)
{
    unsigned count = 0;

    (void)unused;
    for (size_t i = 0; i < vram.size / sizeof(*vram.words); i += words_between_marks())
        count += vram.words[i] == MARK;
    printf("found %u\n", count);
}

static void crowd_out(const char *unused)
{
    struct drm_amdgpu_memory_info memory;
    struct drm_amdgpu_info query = {(uintptr_t)&memory, sizeof(memory), .query = AMDGPU_INFO_MEMORY};

    (void)unused;
    CHECK(ioctl(render, DRM_IOCTL_AMDGPU_INFO, &query) == 0);
    /* Only the second, which is small, does not fit, and the driver clears no more than that of ours. */
    new_buffer(memory.vram.total_heap_size - memory.vram.heap_usage - 16 * MIB - PAGE, AMDGPU_GEM_DOMAIN_VRAM, 0);
    new_buffer(16 * MIB, AMDGPU_GEM_DOMAIN_VRAM, 0);
}

static void give_vram(const char *socket)
{
    struct drm_prime_handle prime = {.handle = vram.handle};

    CHECK(ioctl(render, DRM_IOCTL_PRIME_HANDLE_TO_FD, &prime) == 0);
    send_copy(prime.fd, socket);
}

static void await_line(const char *unused)
{
    (void)unused;
    CHECK(puts("paused") >= 0 && fflush(stdout) == 0 && getchar() == '\n');
}

static void close_node(const char *unused)
{
    (void)unused;
    CHECK(close(render) == 0);
}

static void open_kfd(const char *unused)
{
    (void)unused;
    kfd = open("/dev/kfd", O_RDWR);
    CHECK(kfd >= 0);
}

static uint64_t gpu_page(uint32_t gpu_id)
{
    void *address = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct kfd_ioctl_alloc_memory_of_gpu_args memory = {.va_addr = (uintptr_t)address,
                                                        .size = PAGE,
                                                        .gpu_id = gpu_id,
                                                        .flags = KFD_IOC_ALLOC_MEM_FLAGS_GTT |
                                                                 KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE};

    CHECK(ioctl(kfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &memory) == 0);
    struct kfd_ioctl_map_memory_to_gpu_args mapping = {memory.handle, (uintptr_t)&gpu_id, 1, 0};
    CHECK(ioctl(kfd, AMDKFD_IOC_MAP_MEMORY_TO_GPU, &mapping) == 0);
    return memory.va_addr;
}

static uint32_t acquire(const char *gpu)
{
    uint32_t gpu_id = strtoul(gpu ? gpu : "", NULL, 10);

    open_kfd(NULL);
    CHECK(ioctl(kfd, AMDKFD_IOC_ACQUIRE_VM, &(struct kfd_ioctl_acquire_vm_args){render, gpu_id}) == 0);
    return gpu_id;
}

/* As hipMalloc does. */
static void take_kfd_vram(const char *gpu)
{
    struct kfd_ioctl_alloc_memory_of_gpu_args memory = {
        .va_addr = 1ULL << 40,
        .size = vram.size = 200 * MIB,
        .gpu_id = acquire(gpu),
        .flags = KFD_IOC_ALLOC_MEM_FLAGS_VRAM | KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC | KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE};

    CHECK(ioctl(kfd, AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &memory) == 0);
    map_vram(memory.mmap_offset);
}

static void queue(const char *gpu)
{
    uint32_t gpu_id = acquire(gpu);
    uint64_t pointers = gpu_page(gpu_id);
    struct kfd_ioctl_create_queue_args create = {.ring_base_address = gpu_page(gpu_id),
                                                 .write_pointer_address = pointers,
                                                 .read_pointer_address = pointers + 8,
                                                 .ring_size = PAGE,
                                                 .gpu_id = gpu_id,
                                                 .queue_type = KFD_IOC_QUEUE_TYPE_SDMA,
                                                 .queue_percentage = 100,
                                                 .queue_priority = 7};
    CHECK(ioctl(kfd, AMDKFD_IOC_CREATE_QUEUE, &create) == 0);
}

static void ignore_term(const char *unused)
{
    (void)unused;
    CHECK(signal(SIGTERM, SIG_IGN) != SIG_ERR);
}

static void take_name(const char *name)
{
    CHECK(prctl(PR_SET_NAME, name) == 0);
}

/* The kernel's list of clients then shows a stale pid and uid 0. */
static void daemonize(const char *unused)
{
    int parent[2];
    char byte;

    (void)unused;
    CHECK(pipe(parent) == 0);
    if (fork() != 0)
        _exit(0);
    CHECK(close(parent[1]) == 0 && read(parent[0], &byte, 1) == 0);
}

static void *hold(void *unused)
{
    printf("holding %d\n", getpid());
    CHECK(fflush(stdout) == 0);
    while (getchar() != EOF)
        continue;
    return unused;
}

static void *outlive(void *main_thread)
{
    CHECK(pthread_join((pthread_t)main_thread, NULL) == 0);
    return hold(NULL);
}

static void exit_main_thread(const char *unused)
{
    pthread_t other;

    (void)unused;
    CHECK(pthread_create(&other, NULL, outlive, (void *)pthread_self()) == 0); // NOLINT(performance-no-int-to-ptr)
    pthread_exit(NULL);
}

static void *wait_for_ever(void *unused)
{
    while (pause() < 0)
        continue;
    return unused;
}

/* Only another thread's table of descriptors then has the node. */
static void leave_to_a_thread(const char *unused)
{
    pthread_t other;

    CHECK(pthread_create(&other, NULL, wait_for_ever, NULL) == 0 && unshare(CLONE_FILES) == 0);
    close_node(unused);
}

static const struct {
    const char *name;
    void (*take)(const char *value);
} steps[] = {
    {"park", park},
    {"map", map},
    {"close", close_node},
    {"kfd", open_kfd},
    {"queue", queue},
    {"deaf", ignore_term},
    {"name", take_name},
    {"daemonize", daemonize},
    {"submit", submit},
    {"gds", mark_gds},
    {"vram", take_vram},
    {"bind", bind_vram},
    {"kfd-vram", take_kfd_vram},
    {"mark", mark},
    {"count", count_marks},
    {"crowd-out", crowd_out},
    {"give-vram", give_vram},
    {"pause", await_line},
    {"main-exits", exit_main_thread},
    {"own-files", leave_to_a_thread},
};

static void take_step(char *word)
{
    const char *name = strsep(&word, "=");

    for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
        if (strcmp(steps[i].name, name) == 0) {
            steps[i].take(word);
            return;
        }
    }
    check(0, name);
}

int main(int count, char **words)
{
    CHECK(count >= 2);
    render = open(words[1], O_RDWR);
    CHECK(render >= 0);
    for (int i = 2; i < count; i++) {
        if (strcmp(words[i], "--") == 0)
            CHECK(execvp(words[i + 1], words + i + 1) == 0);
        take_step(words[i]);
    }
    hold(NULL);
    return 0;
}

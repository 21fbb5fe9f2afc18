/*
 * Runs the sample kernels through a raw AQL queue. The numbers are the three sizes of the context save
 * area, gfx_target_version, and then the case's own.
 */
#include <time.h>

#include "raw_kfd.h"
#include "tests/emulator/shader/interpreter.h"
#include "tests/emulator/shader/samples/code.h"
#include "tests/emulator/shader/samples/samples.h"

#define WORDS 4096
#define KERNEL_DISPATCH 2
#define ALL_LDS 65536
#define SPREAD_LDS 2048
#define SPREAD_WAVES 64 /* for each compute unit: twice its slots */
#define QUEUE_SCRATCH_RING 140
#define QUEUE_SCRATCH_ADDRESS 160
#define QUEUE_SCRATCH_LANE_BYTES 176
#define QUEUE_SCRATCH_LAST_PACKET 184

static struct queue queue;
static const uint8_t *code;
static uint8_t *image;
static struct {
    volatile int64_t signal[8];
    struct arguments arguments;
    uint8_t hidden_arguments[512];
    volatile u32 out[WORDS];
    u32 first[WORDS], second[WORDS];
} * shared;

static void create_queue(void)
{
    queue = plan_queue(KFD_IOC_QUEUE_TYPE_COMPUTE_AQL);
    queue.request.ctl_stack_size = number(0);
    queue.request.ctx_save_restore_size = number(1);
    queue.request.ctx_save_restore_address = (uintptr_t)allocate(number(2), VRAM).bytes;
    start_queue(&queue);
}

static void prepare(uint32_t code_flags)
{
    code = number(3) == 90402 ? code_gfx942 : code_gfx1100;
    image = allocate(CODE_IMAGE_BYTES, code_flags).bytes;
    code_load(code, image);
    shared = (void *)allocate(16 * PAGE, GTT).bytes;
    shared->arguments = (struct arguments){(void *)shared->out, shared->first, shared->second, 0};
    create_queue();
}

static void launch(const char *kernel, u32 items, uint16_t group_size, u32 lds_bytes, u32 argument)
{
    const uint32_t *descriptor = (uint32_t *)(image + code_find(code, kernel));

    shared->signal[1] = 1;
    shared->arguments.number = argument;
    ((struct shader_packet *)queue.ring.bytes)[queue.written] = (struct shader_packet){
        .header = KERNEL_DISPATCH,
        .dimensions = 1,
        .group_size = {group_size, 1, 1},
        .grid_size = {items, 1, 1},
        .private_bytes = descriptor[1],
        .lds_bytes = descriptor[0] + lds_bytes,
        .descriptor = (uintptr_t)descriptor,
        .arguments = (uintptr_t)&shared->arguments,
        .completion = (uintptr_t)shared->signal,
    };
    /* A queue that is mapped again goes by this, and not by its doorbell. */
    __atomic_store_n((uint64_t *)(queue.pointers.bytes + WRITE_POINTER), queue.written + 1, __ATOMIC_RELEASE);
    __atomic_store_n(queue.doorbell, queue.written++, __ATOMIC_RELEASE);
}

#define AWAIT(condition)                                                            \
    for (time_t end = time(NULL) + DEADLINE_MS / 1000; !(condition); sched_yield()) \
    check(time(NULL) < end, #condition, __LINE__)

static void run(const char *kernel, u32 items, uint16_t group_size, u32 lds_bytes, u32 argument)
{
    launch(kernel, items, group_size, lds_bytes, argument);
    AWAIT(shared->signal[1] == 0);
}

static void say_and_wait(const char *word)
{
    puts(word);
    fflush(stdout);
    for (int letter = 0; letter != '\n' && letter != EOF;)
        letter = getchar();
}

static void add_vectors(void)
{
    for (u32 i = 0; i < WORDS; i++) {
        shared->first[i] = bits((float)i);
        shared->second[i] = bits(0.25F * (float)i);
    }
    run("vector_add", WORDS, 256, 0, WORDS - 5);
    for (u32 i = 0; i < WORDS - 5; i++)
        CHECK(shared->out[i] == bits(1.25F * (float)i));
    CHECK(shared->out[WORDS - 5] == 0);
}

/* The kernel's stack frame is in memory that the queue names. */
static void use_scratch(void)
{
    const uint32_t ring = 1 | (number(3) == 90402 ? 16 : 64) << 12; /* one wave of 16 KiB for each XCC or engine */
    const uint8_t *scratch = allocate(32 * PAGE, VRAM).bytes;
    u64 expected[MOST_EXPRESSIONS] = {0};

    memcpy(queue.pointers.bytes + QUEUE_SCRATCH_RING, &ring, sizeof(ring));
    memcpy(queue.pointers.bytes + QUEUE_SCRATCH_ADDRESS, &scratch, sizeof(scratch));
    memcpy(queue.pointers.bytes + QUEUE_SCRATCH_LANE_BYTES, &(uint32_t){16384 / 64}, sizeof(uint32_t));
    memset(queue.pointers.bytes + QUEUE_SCRATCH_LAST_PACKET, 0xff, sizeof(uint64_t));
    memset((void *)shared->out, 0, sizeof(shared->out));
    run("by_lane", 16, 4, 0, 0);
    for (u32 i = 0; i < 16; i++) {
        evaluate(shared->first + 3 * i, expected);
        CHECK(!memcmp((u64 *)shared->out + MOST_EXPRESSIONS * i, expected, sizeof(expected)));
    }
}

/* The number is how many waves must be resident together. Prints where each ran. */
static void compute(void)
{
    prepare(GTT | FLAG(EXECUTABLE));
    add_vectors();
    use_scratch();
    shared->out[0] = 0;
    run("gather", number(4), 1, 0, number(4));
    for (u32 i = 1; i <= number(4); i++)
        printf("%u\n", shared->out[i]);
}

/* Prints what it finds in LDS and registers, and leaves the number there. */
static void leftovers(void)
{
    prepare(GTT | FLAG(EXECUTABLE));
    shared->first[0] = number(4);
    run("leftovers", 1, 1, ALL_LDS, ALL_LDS);
    for (int i = 0; i < LEFTOVERS; i++)
        printf("%u\n", shared->out[i]);
}

/* The numbers are how many compute units there are, what to look for, and what to leave. Prints how many waves found it
 * in LDS, in a vector register and in a scalar one. */
static void spread(void)
{
    prepare(GTT | FLAG(EXECUTABLE));
    shared->first[0] = number(6);
    run("spread", number(4) * SPREAD_WAVES, 1, SPREAD_LDS, number(5));
    for (int i = 0; i <= LEFT_IN_SGPR; i++)
        printf("%u\n", shared->out[i]);
}

static int try_percentage(const struct queue *changed, uint32_t percentage)
{
    struct kfd_ioctl_update_queue_args request = {changed->request.ring_base_address, changed->request.queue_id, PAGE,
                                                  percentage, 7};

    return call(AMDKFD_IOC_UPDATE_QUEUE, &request);
}

static void set_percentage(const struct queue *changed, uint32_t percentage)
{
    CHECK(try_percentage(changed, percentage) == 0);
}

/* Each spinner takes a compute unit's whole LDS, so the next kernel, which starts on the same engine, runs only if they
 * have left. */
static void check_spinners_gone(void)
{
    u32 count = shared->out[0];

    shared->arguments.out = (void *)(shared->out + 1);
    run("leftovers", 1, 1, ALL_LDS, ALL_LDS);
    CHECK(shared->out[0] == count);
}

/* The number is how many compute units there are. On uneven engines the dispatcher stops short of some. */
static void spin(void)
{
    prepare(GTT | FLAG(EXECUTABLE));
    launch("spin", number(4), 1, ALL_LDS, 0);
    AWAIT(shared->out[0]);
    say_and_wait("spinning");

    struct queue spinning = queue;
    create_queue();
    set_percentage(&spinning, 0);
    check_spinners_gone();
    shared->arguments.out = (void *)shared->out;
    shared->out[0] = 0;
    set_percentage(&spinning, 100);
    AWAIT(shared->out[0]);
    CHECK(call(AMDKFD_IOC_DESTROY_QUEUE, &(struct kfd_ioctl_destroy_queue_args){spinning.request.queue_id, 0}) == 0);
    check_spinners_gone();
}

/* Spins, and sets its queue's percentage to the number on each line of input. */
static void obey(void)
{
    char line[16];

    prepare(GTT | FLAG(EXECUTABLE));
    launch("spin", 1, 1, 0, 0);
    AWAIT(shared->out[0]);
    setlinebuf(stdout);
    puts("spinning");
    while (fgets(line, sizeof(line), stdin))
        printf("errno %d\n", try_percentage(&queue, strtoul(line, NULL, 10)));
}

/* The number chooses how. */
static void misbehave(void)
{
    static const char *const kernels[] = {"unknown", "trap", "by_lane", "spin", "spin"};

    prepare(number(4) == 4 ? GTT : GTT | FLAG(EXECUTABLE));
    shared->arguments.out = (void *)0x7654000;
    launch(kernels[number(4)], 1, 1, 0, 0);
    say_and_wait("launched");
    CHECK(shared->signal[1] == 1);
}

int main(int count, char **words)
{
    static const struct probe_case cases[] = {{"compute", compute}, {"leftovers", leftovers}, {"spread", spread},
                                              {"spin", spin},       {"obey", obey},           {"misbehave", misbehave}};

    return run_case(cases, sizeof(cases) / sizeof(*cases), count, words);
}

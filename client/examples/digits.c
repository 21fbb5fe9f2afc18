/* Runs the network of digits.h on a GPU without opening any device, and checks it against the CPU. One queue moves the
 * pictures and the answers, another runs the kernels, and the CPU waits only once.
 *
 *   cc digits.c $(pkg-config --cflags --libs gpuvalet) -o digits */
#include "digits.h"

#include <err.h>
#include <fcntl.h>
#include <gpuvalet.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define CHECK(call) ((call) < 0 ? errx(1, "%s", gpuvalet_error()) : (void)0)
#define TOLERANCE 0.001F /* the GPU rounds a product and a sum once, and the CPU may round twice */

enum {
    BATCHES = 4,
    BATCH = 64, /* pictures */
    PICTURES = BATCHES * BATCH,
};

enum step {
    UPLOAD,
    FIRST_LAYER,
    SECOND_LAYER,
    TOP_K,
    DOWNLOAD,
    STEPS
};

static struct gpuvalet_lease *lease;
static struct gpuvalet_queue *copies, *kernels;
static const struct gpuvalet_kernel *layer, *top_k;
static struct gpuvalet_buffer *weights, *pixels, *hidden, *scores, *answers, *host_pixels, *host_answers;
static uint64_t tickets[BATCHES][STEPS];

static struct gpuvalet_buffer *new_buffer(enum gpuvalet_memory memory, size_t size)
{
    struct gpuvalet_buffer *buffer;

    CHECK(gpuvalet_buffer_new(lease, 0, memory, size, &buffer));
    return buffer;
}

static uint64_t fact(enum gpuvalet_fact which)
{
    uint64_t value;

    CHECK(gpuvalet_lease_fact(lease, 0, which, &value));
    return value;
}

static void take_gpu(const char *target)
{
    static char object[1 << 20];
    struct gpuvalet_request *request;
    struct gpuvalet_code *code;
    char path[64];

    CHECK(gpuvalet_request_new(&request));
    CHECK(gpuvalet_request_set_target(request, target));
    CHECK(gpuvalet_lease_acquire(GPUVALET_BROKERED, request, &lease));
    gpuvalet_request_free(request);
    printf("GPU %s: %s, %" PRIu64 " compute units, %" PRIu64 " MiB free\n", gpuvalet_lease_gpu_id(lease, 0),
           gpuvalet_lease_gpu_target(lease, 0), fact(GPUVALET_FACT_COMPUTE_UNITS), fact(GPUVALET_FACT_VRAM_FREE) >> 20);

    (void)snprintf(path, sizeof(path), "digits-%s.co", gpuvalet_lease_gpu_target(lease, 0));
    FILE *file = fopen(path, "rb");
    size_t size = file ? fread(object, 1, sizeof(object), file) : 0;
    if (!file || ferror(file) || fclose(file) != 0)
        err(1, "cannot read %s, which is made from digits_kernel.c", path);
    CHECK(gpuvalet_code_load(lease, 0, object, size, &code));
    CHECK(gpuvalet_code_kernel(code, "layer", &layer));
    CHECK(gpuvalet_code_kernel(code, "top_k", &top_k));
}

/* New VRAM can pause the queues, so all of it comes before any work. */
static void prepare(int weights_fd)
{
    weights = new_buffer(GPUVALET_VRAM, sizeof(struct weights));
    pixels = new_buffer(GPUVALET_VRAM, sizeof(float[PICTURES][PIXELS]));
    hidden = new_buffer(GPUVALET_VRAM, sizeof(float[BATCH][HIDDEN]));
    scores = new_buffer(GPUVALET_VRAM, sizeof(float[BATCH][DIGITS]));
    answers = new_buffer(GPUVALET_VRAM, sizeof(struct answer[PICTURES]));
    host_pixels = new_buffer(GPUVALET_GTT, gpuvalet_buffer_size(pixels));
    host_answers = new_buffer(GPUVALET_GTT, gpuvalet_buffer_size(answers));
    CHECK(gpuvalet_buffer_load(weights, 0, weights_fd, 0, sizeof(struct weights)));

    CHECK(gpuvalet_queue_new(lease, 0, GPUVALET_SDMA, 0, &copies));
    CHECK(gpuvalet_queue_new(lease, 0, GPUVALET_AQL, 0, &kernels));
    CHECK(gpuvalet_queue_reserve_scratch(kernels, layer));
    CHECK(gpuvalet_queue_reserve_scratch(kernels, top_k));
    CHECK(gpuvalet_queue_set_timing(copies, 1));
    CHECK(gpuvalet_queue_set_timing(kernels, 1));
}

static void run_layer(uint64_t outputs, uint32_t output_count, uint64_t inputs, uint32_t input_count, size_t rows,
                      uint64_t *ticket)
{
    struct {
        uint64_t outputs, inputs, rows;
        uint32_t input_count, use_relu;
    } arguments = {outputs, inputs, gpuvalet_buffer_address(weights) + rows, input_count, output_count == HIDDEN};

    CHECK(gpuvalet_queue_launch(kernels, layer, (uint32_t[]){BATCH * output_count, 1, 1},
                                (uint32_t[]){output_count, 1, 1}, 0, &arguments, sizeof(arguments), ticket));
}

/* The later batches go up while the first is computed, and each comes down as soon as it is ready. */
static void run_network(void)
{
    const size_t pixels_size = sizeof(float[BATCH][PIXELS]), answers_size = sizeof(struct answer[BATCH]);
    const uint32_t batch[] = {BATCH, 1, 1};

    for (size_t i = 0; i < BATCHES; i++) {
        uint64_t arguments[] = {gpuvalet_buffer_address(answers) + i * answers_size, gpuvalet_buffer_address(scores)};

        CHECK(gpuvalet_queue_copy(copies, pixels, i * pixels_size, host_pixels, i * pixels_size, pixels_size,
                                  &tickets[i][UPLOAD]));
        CHECK(gpuvalet_queue_after(kernels, copies, tickets[i][UPLOAD]));
        run_layer(gpuvalet_buffer_address(hidden), HIDDEN, gpuvalet_buffer_address(pixels) + i * pixels_size, PIXELS,
                  offsetof(struct weights, first), &tickets[i][FIRST_LAYER]);
        run_layer(gpuvalet_buffer_address(scores), DIGITS, gpuvalet_buffer_address(hidden), HIDDEN,
                  offsetof(struct weights, second), &tickets[i][SECOND_LAYER]);
        CHECK(gpuvalet_queue_launch(kernels, top_k, batch, batch, 0, arguments, sizeof(arguments), &tickets[i][TOP_K]));
    }
    for (size_t i = 0; i < BATCHES; i++) {
        CHECK(gpuvalet_queue_after(copies, kernels, tickets[i][TOP_K]));
        CHECK(gpuvalet_queue_copy(copies, host_answers, i * answers_size, answers, i * answers_size, answers_size,
                                  &tickets[i][DOWNLOAD]));
    }
    CHECK(gpuvalet_queue_wait(copies, tickets[BATCHES - 1][DOWNLOAD], -1));
}

static void print_times(void)
{
    static const char *const names[STEPS] = {"upload", "first layer", "second layer", "top-k", "download"};

    for (enum step step = 0; step < STEPS; step++) {
        uint64_t total_ns = 0, start_ns, end_ns;

        for (size_t i = 0; i < BATCHES; i++) {
            CHECK(gpuvalet_queue_times(step == UPLOAD || step == DOWNLOAD ? copies : kernels, tickets[i][step],
                                       &start_ns, &end_ns));
            total_ns += end_ns - start_ns;
        }
        printf("%-12s %10" PRIu64 " ns a batch\n", names[step], total_ns / BATCHES);
    }
}

/* Each guess has the CPU's score for that digit, and the CPU has no better one that is not an earlier guess. */
static int agrees(const struct weights *cpu_weights, const float *picture, const struct answer *answer)
{
    float cpu_hidden[HIDDEN], cpu_scores[DIGITS];

    forward(cpu_weights, picture, cpu_hidden, cpu_scores);
    for (unsigned guess = 0; guess < GUESSES; guess++) {
        unsigned digit = answer->digits[guess];

        if (digit >= DIGITS || !(__builtin_fabsf(answer->scores[guess] - cpu_scores[digit]) < TOLERANCE))
            return 0;
        for (unsigned other = 0; other < DIGITS; other++)
            if (cpu_scores[other] > cpu_scores[digit] + TOLERANCE)
                return 0;
        cpu_scores[digit] = -__builtin_inff();
    }
    return 1;
}

int main(int argc, char **argv)
{
    static struct weights cpu_weights;
    float(*pictures)[PIXELS];
    const struct answer *results;
    unsigned drawn[PICTURES], seed = 2, right = 0, agreed = 0;

    if (argc != 2 && argc != 3)
        errx(64, "usage: %s WEIGHTS [TARGET], with a file from digits_train.c", argv[0]);
    int fd = open(argv[1], O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, &cpu_weights, sizeof(cpu_weights));
    if (size < 0)
        err(1, "cannot read %s", argv[1]);
    if (size != sizeof(cpu_weights) || read(fd, &(char){0}, 1) != 0)
        errx(1, "%s is not this network's %zu bytes of weights", argv[1], sizeof(cpu_weights));

    take_gpu(argv[2]);
    prepare(fd);
    CHECK(gpuvalet_buffer_map(host_pixels, (void **)&pictures));
    CHECK(gpuvalet_buffer_map(host_answers, (void **)&results));
    for (size_t i = 0; i < PICTURES; i++)
        drawn[i] = draw(pictures[i], &seed);
    run_network();
    print_times();
    for (size_t i = 0; i < PICTURES; i++) {
        right += results[i].digits[0] == drawn[i];
        agreed += (unsigned)agrees(&cpu_weights, pictures[i], &results[i]);
    }
    printf("%u of %d digits read right; %u answers agree with the CPU\n", right, PICTURES, agreed);
    gpuvalet_lease_free(lease);
    return agreed != PICTURES;
}

/* Runs AMD GPUs' kernels on a chip whose LDS and registers keep their contents until they are written. */
#ifndef SHADER_INTERPRETER_H
#define SHADER_INTERPRETER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHADER_MOST_XCCS 8
#define SHADER_MOST_ENGINES 4
#define SHADER_MOST_ARRAYS 2

/* Each stands for all targets with its registers and encodings. The first two run most of what clang makes, and the
 * others at least the scrub shader. */
enum isa {
    GFX942,
    GFX1100,
    GFX900,
    GFX908,
    GFX90A,
    GFX950,
    GFX1010,
    GFX1030,
    GFX1102,
    GFX1200,
    GFX1250,
    ISAS,
};
#define MAIN_ISAS 2

/* All XCCs are alike. */
struct shader_layout {
    enum isa isa;
    unsigned xccs, engines, arrays_per_engine;
    unsigned compute_units[SHADER_MOST_ENGINES][SHADER_MOST_ARRAYS]; /* those that are not fused off */
};

/* hsa_kernel_dispatch_packet_t */
struct shader_packet {
    uint16_t header, dimensions, group_size[3], reserved;
    uint32_t grid_size[3], private_bytes, lds_bytes;
    uint64_t descriptor, arguments, unused, completion;
};

enum shader_access {
    SHADER_READ,
    SHADER_WRITE,
    SHADER_FETCH,
};

/* The address space of a dispatch. A call returns false at a fault, and its instruction is then tried again. */
struct shader_memory {
    bool (*transfer)(void *context, enum shader_access access, uint64_t address, void *data, size_t size);
    /* Compares and exchanges 4 or 8 bytes. *expected comes back as what was there. */
    bool (*exchange)(void *context, uint64_t address, unsigned size, uint64_t *expected, uint64_t desired);
    void *context;
};

struct shader_launch {
    struct shader_memory memory;
    struct shader_packet packet;
    unsigned first_xcc, xccs; /* the partition */
    uint64_t packet_address, packet_index, queue_address, scratch_address;
    uint32_t scratch_waves, scratch_wave_bytes, queue_id;
};

enum shader_outcome {
    SHADER_RUNNING,
    SHADER_DONE,
    SHADER_UNKNOWN_INSTRUCTION,
    SHADER_TRAP,
    SHADER_BAD_LAUNCH,
};

struct shader_result {
    enum shader_outcome outcome;
    uint64_t pc;
    uint32_t encoding[2]; /* the first words of the instruction at pc */
};

struct shader_chip *shader_chip_new(const struct shader_layout *layout);
void shader_chip_free(struct shader_chip *chip);

/* Does what AMD's cleaner shader is for: zeroes the XCC's LDS and registers. It cannot reach what resident waves
 * hold, and returns false if there were any. */
bool shader_chip_clean(struct shader_chip *chip, unsigned xcc);

struct job *shader_job_new(struct shader_chip *chip, const struct shader_launch *launch);

/* Runs a few thousand instructions. A preempted job first gets its waves back, as room allows. */
struct shader_result shader_job_run(struct job *job);

/* Saves the job's waves and frees their places. As on hardware, the values also stay behind. */
void shader_job_preempt(struct job *job);
void shader_job_free(struct job *job);

#endif

/* One emulated GPU, and the chip that it is an instance of. docs/dev/emulator.md says what is modelled. */
#ifndef EMULATOR_GPU_H
#define EMULATOR_GPU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "tests/emulator/shader/interpreter.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB (1ULL << 10)
#define MIB (1ULL << 20)
#define GIB (1ULL << 30)
#define MILLISECONDS 1000000ULL /* in nanoseconds */

#define PCI_VENDOR_AMD 0x1002
#define VBIOS_BYTES 4096
#define MOST_GPUS 8

/* Where the kernel's address space, VMID 0, has VRAM. The BIOS chooses it. */
#define VRAM_BASE 0x20000000000ULL

struct event_base;
struct gpu;
struct queue;

/* A kind of hardware block, as the discovery table lists it. Its registers lie in a few segments. The driver takes
 * their bases from that table, so the emulator chooses them, with all that it serves inside the register BAR. */
struct block {
    uint16_t id; /* from soc15_hw_ip.h */
    uint8_t version[3], sub_revision;
    unsigned instances, per_die;
    uint32_t step; /* from one instance's registers to the next one's on the same die */
    bool fused_off;
    uint32_t bases[10];
};

enum cause {
    CAUSE_END_OF_PIPE,
    CAUSE_SDMA_TRAP,
    CAUSE_BAD_PACKET, /* with one of KFD's EC_QUEUE_PACKET_ codes */
};

/* What became of a packet. */
enum progress {
    PACKET_DONE,
    PACKET_WAITS, /* it is tried again soon */
    PACKET_UNKNOWN,
};

/* An address space. VMID 0 is the kernel's, which has no root. */
struct vm {
    uint64_t root;
    uint32_t vmid, pasid;
};

struct chip {
    const char *name;
    uint16_t device_id;
    uint8_t revision;
    uint32_t class_code;
    uint64_t register_bytes, doorbell_bytes;
    struct shader_layout layout;
    const struct block *blocks;
    size_t block_count;
    const void *gc_info; /* for the discovery table */
    size_t gc_info_bytes;
    uint32_t cleaner_firmware; /* the first MEC version that has the cleaner shader */

    void (*write_firmware)(const struct gpu *gpu);
    void (*attach)(struct gpu *gpu); /* gives the registers their meanings */
    void (*reset)(struct gpu *gpu);  /* for what is not in a register */

    /* A message to the power controller: its result, and then what it gives back. */
    uint32_t (*smu_obey)(struct gpu *gpu, uint32_t message, uint32_t argument);
    uint32_t (*smu_answer)(struct gpu *gpu, uint32_t message, uint32_t argument);

    /* NULL for a chip without RAS. The first is false if the error cannot be added. */
    bool (*add_memory_error)(struct gpu *gpu, bool deferred, uint64_t address);
    void (*ras_invoke)(struct gpu *gpu); /* a command for the PSP's trusted application */

    /* What the engines ask of the chip around them. */
    void (*interrupt)(const struct queue *queue, enum cause cause, uint32_t context);
    void (*report_fault)(const struct queue *queue, uint64_t address, enum shader_access access);
    struct vm (*vm_of)(const struct queue *queue, unsigned vmid);
    uint64_t (*register_of)(const struct queue *queue, uint32_t number);
    uint8_t *(*gds_of)(const struct queue *queue, uint64_t *size); /* the window of its VMID; NULL without GDS */
    enum progress (*queue_packet)(struct queue *queue);            /* the PM4 that maps and unmaps queues */
};

/* What a test has broken. Each lasts until the test mends it, through resets too. */
struct faults {
    uint32_t cleaner_noop, cleaner_hang, wipe_noop, ring_hang, scheduler_hang, reset_fails, clocks_refused, unplugged;
    uint32_t fill_noop, gds_noop, error_unannounced, eeprom_silent;
    uint32_t user_queue_noop; /* the scheduler takes a DRM user queue and never maps it */
    uint32_t hung_queue;      /* a PASID */
};

struct partition {
    uint32_t vmids; /* those that KFD has given to the scheduler */
    bool one_process_at_a_time, cleans_between_processes;
    uint32_t running_pasid;
    uint64_t turn_ends;
    uint32_t cleaned_xccs; /* by the clean that is under way */
    bool cleaning;
    const char *unclean; /* why that clean falls short, or NULL */
};

struct error_banks {
    unsigned count;
    struct error_bank {
        bool deferred; /* uncorrectable, and its data is poisoned; else corrected */
        bool was_read;
        uint64_t address;
    } list[12]; /* smu_v13_0_6_mca_smu_funcs' max_ce_count */
};

struct gpu {
    const struct chip *chip;
    unsigned bus;
    bool vga;                         /* so that the guest takes it for its boot display */
    bool has_ras;                     /* for its memory */
    uint32_t mec_on_disk, mec_loaded; /* firmware versions */
    uint64_t vram_bytes, vram_bar_bytes;
    struct gpu **hive; /* the GPUs that XGMI joins, in the order of their VRAM; or this one alone */
    unsigned hive_size, hive_place;
    struct faults faults;

    struct connection *connection;
    uint8_t config[256], vbios[VBIOS_BYTES];
    int vram_fd;
    uint8_t *vram;
    uint8_t gds[4 * KIB];
    uint8_t *eeprom; /* NULL without RAS */
    struct error_banks errors;
    void *registers;
    uint64_t hdp_flushes;
    uint64_t gart_table, gart_first_page, gart_last_page;

    struct event *timer;
    TAILQ_HEAD(, queue) queues;
    LIST_HEAD(, dispatch) dispatches;
    struct shader_chip *shaders;
    unsigned partition_xccs;
    struct partition partitions[SHADER_MOST_XCCS];

    struct {
        uint32_t heartbeat, next_frame;
        uint64_t xgmi_buffer, ras_buffer;
    } psp;
    struct {
        uint64_t table;
        uint32_t least_mhz, most_mhz, determinism_mhz, most_memory_mhz, samples;
    } smu;
};

extern struct gpu *gpus[MOST_GPUS];
extern unsigned gpu_count;

static inline uint64_t join(uint32_t low, uint32_t high)
{
    return (uint64_t)high << 32 | low;
}

static inline uint32_t bits(uint64_t word, unsigned low, unsigned width)
{
    return word >> low & ((1ULL << width) - 1);
}

void *zeroed(size_t bytes);
uint64_t nanoseconds(void);
uint64_t gpu_clock(void);

/* The fields down to `faults` and partition_xccs are set already. */
void gpu_power_on(struct gpu *gpu, struct event_base *loop);
void gpu_reset(struct gpu *gpu);

#endif

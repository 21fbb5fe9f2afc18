/* Each wave counts the word `sought` in all the LDS and registers that it was allocated, and then fills them with
 * `word`. Filling with zero is the scrub, and with a random word the canary. No workgroup waits for another. */
#include "scrub_abi.h"
#include "shader.h"

#include <stdbool.h>

#define TEXT_OF(value) #value
#define TEXT(value) TEXT_OF(value)
#define INLINE static inline __attribute__((always_inline))

/* A SIMD's vector registers, shared out among the waves that one workgroup of scrub_unit has there. */
#if defined(__gfx1250__)
#define VECTORS 128
#define LAST_VECTORS "v127"
#define ACCUMULATORS 0
#elif defined(__gfx1100__) || defined(__gfx1101__) || defined(__gfx1151__) || defined(__GFX12__)
#define VECTORS 96
#define LAST_VECTORS "v95"
#define ACCUMULATORS 0
#elif defined(__GFX9__) && __has_builtin(__builtin_amdgcn_mfma_f32_4x4x1f32)
#define VECTORS 64
#define LAST_VECTORS "v63", "a63"
#define ACCUMULATORS 64
#else
#define VECTORS 64
#define LAST_VECTORS "v63"
#define ACCUMULATORS 0
#endif

#ifdef __GFX9__
#define LANES 64
#define LANE_MASK "vcc"
#define SET_LANES "s_mov_b64 exec, "
#define COUNT_LANES "s_bcnt1_i32_b64"
#define BALLOT __builtin_amdgcn_ballot_w64
#define HW_ID 4
#define SCALARS 96
#define LAST_SCALAR "s85" /* the compiler adds up to 6, and the hardware rounds up to 16 */
#define NAMED_APART 0     /* VCC is among the numbered ones */
#else
#define LANES 32
#define LANE_MASK "vcc_lo"
#define SET_LANES "s_mov_b32 exec_lo, "
#define COUNT_LANES "s_bcnt1_i32_b32"
#define BALLOT __builtin_amdgcn_ballot_w32
#define HW_ID 23
#define SCALARS 106
#define LAST_SCALAR "s105"
#define NAMED_APART 2
#endif

#if defined(__gfx942__) || defined(__gfx950__)
#define READ_XCC "s_getreg_b32 s2, hwreg(HW_REG_XCC_ID, 0, 4)\n"
#elif defined(__gfx1250__)
#define READ_XCC "s_sendmsg_rtn_b32 s2, sendmsg(MSG_RTN_GET_SE_AID_ID)\ns_wait_kmcnt 0\n"
#else
#define READ_XCC "s_mov_b32 s2, 0\n"
#endif

/* Until a store no longer needs its registers. gfx1250 may repeat one while it translates the address. */
#ifdef __gfx1250__
#define AWAIT_STORE "s_wait_xcnt 0\n"
#else
#define AWAIT_STORE "s_nop 7\n"
#endif

#define GPR_ALLOC 5
#define SMALL_ITEMS (SCRUB_SMALL_WAVES * LANES)
#define FIELD(id, low, width) ((id) | (low) << 6 | ((width)-1) << 11)

/* The assembler repeats `code` for each n below `end`. */
#define FOR_N(first, end, step, code) \
    ".set n, " #first "\n.rept (" end " - " #first ") / " #step "\n" code "\n.set n, n + " #step "\n.endr\n"
#define COUNT_SCALAR(name) \
    "s_add_u32 %[spare], " name ", %[word]\ns_cmp_eq_u32 %[spare], 0\ns_addc_u32 %[in_scalars], %[in_scalars], 0\n"
#define COUNT_VECTOR(name)                                                                     \
    "v_cmp_eq_u32 " LANE_MASK ", %[word], " name "\n" COUNT_LANES " %[spare], " LANE_MASK "\n" \
    "s_add_u32 %[in_vectors], %[in_vectors], %[spare]\n"

enum {
    POLLS_MAX = 1 << 21, /* some seconds, should nobody be left to release it */
};

typedef uint32_t four_words __attribute__((ext_vector_type(4)));

struct wave_resources {
    uint32_t items, scalars, vectors, accumulators;
};

/* The assembly only reads the registers, so it declares no clobbers. The first few of each kind cannot be searched: the
 * launch and the compiler have already written them. */
INLINE void look_in_registers(struct wave_resources resources, uint32_t word, struct scrub_wave *found)
{
    uint32_t spare, copy;

    __asm__ volatile(FOR_N(0, "%[scalars]", 1, COUNT_SCALAR("s[n]"))                                        //
                     ".if " TEXT(NAMED_APART) "\n" COUNT_SCALAR("vcc_lo") COUNT_SCALAR("vcc_hi") ".endif\n" //
                     FOR_N(0, "%[vectors]", 1, COUNT_VECTOR("v[n]"))                                        //
                     FOR_N(0, "%[accumulators]", 1, "v_accvgpr_read_b32 %[copy], a[n]\n" COUNT_VECTOR("%[copy]"))
                     : [in_scalars] "+&s"(found->scalars_found), [in_vectors] "+&s"(found->vectors_found),
                       [spare] "=&s"(spare), [copy] "=&v"(copy)
                     : [word] "s"(word), [scalars] "n"(resources.scalars), [vectors] "n"(resources.vectors),
                       [accumulators] "n"(resources.accumulators)
                     : "vcc", "scc", "memory");
}

/* Ends the wave, since it leaves the compiler no register. The ids are read after the fill: a wave that is preempted
 * takes its registers along, so wherever it then is has been filled. */
INLINE void fill_registers_and_end(struct wave_resources resources, uint32_t word, GLOBAL struct scrub_wave *report)
{
    __asm__ volatile(
        AWAIT_STORE ""                                                 //
        FOR_N(2, "%[vectors]", 1, "v_mov_b32 v[n], %[word]")           //
        FOR_N(0, "%[accumulators]", 1, "v_accvgpr_write_b32 a[n], v5") //
        "s_sub_u32 vcc_lo, 0, %[word]\n"
        "s_mov_b32 vcc_hi, vcc_lo\n"
        "s_mov_b32 m0, vcc_lo\n"                               //
        FOR_N(0, "%[scalars]", 2, "s_mov_b64 s[n:n + 1], vcc") //
        "s_getreg_b32 s0, hwreg(%[id])\n"
        "s_getreg_b32 s1, hwreg(%[allocation])\n" READ_XCC //
        "v_mov_b32 v2, s0\n"
        "v_mov_b32 v3, s1\n"
        "v_mov_b32 v4, s2\n" SET_LANES "1\n"
        "global_store_dwordx3 v[0:1], v[2:4], off\n" AWAIT_STORE SET_LANES "-1\n" //
        FOR_N(0, "4", 2, "s_mov_b64 s[n:n + 1], vcc")                             //
        FOR_N(0, "5", 1, "v_mov_b32 v[n], v5") "s_endpgm"
        :
        : "{v[0:1]}"(report), [word] "s"(word), [scalars] "n"(resources.scalars), [vectors] "n"(resources.vectors),
          [accumulators] "n"(resources.accumulators), [id] "n"(HW_ID), [allocation] "n"(GPR_ALLOC)
        : "vcc", "scc", "memory");
}

/* Each lane looks only at what it fills itself. */
INLINE uint32_t scrub_lds(uint32_t size, uint32_t sought, uint32_t word)
{
    uint32_t found = 0;

#pragma nounroll
    for (uint32_t start = 0; start < size; start += SCRUB_LDS_STRIDE) {
        uint32_t offset = start + __builtin_amdgcn_workitem_id_x() * sizeof(four_words);
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the launch gives all of the LDS, which starts at 0
        volatile LDS four_words *words = (LDS four_words *)(uintptr_t)offset;

        if (sought) {
            four_words seen = *words;
            for (int i = 0; i < 4; i++)
                found += (uint32_t)__builtin_popcountll(BALLOT(seen[i] == sought));
        }
        *words = word;
    }
    return found;
}

/* The wave's first granule on gfx9, and later its slot. */
INLINE uint32_t scalar_place(void)
{
#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
    return __builtin_amdgcn_s_getreg(FIELD(GPR_ALLOC, 18, 6));
#elif defined(__GFX9__)
    return __builtin_amdgcn_s_getreg(FIELD(GPR_ALLOC, 16, 6));
#else
    return __builtin_amdgcn_s_getreg(FIELD(HW_ID, 0, 5));
#endif
}

/* Plain loads, since not every PCIe port passes atomics on. */
INLINE void stay(GLOBAL uint32_t *release)
{
#pragma nounroll
    for (uint32_t polls = 0; polls < POLLS_MAX && !__atomic_load_n(release, __ATOMIC_RELAXED); polls++)
        __builtin_amdgcn_s_sleep(127);
}

// NOLINTBEGIN(performance-no-int-to-ptr): the arguments are the host's structure
INLINE void scrub(struct wave_resources resources, bool may_stay)
{
    begin_kernel();
    const CONSTANT struct scrub_arguments *arguments = __builtin_amdgcn_kernarg_segment_ptr();
    uint32_t sought = arguments->sought;
    struct scrub_wave found = {0};

    if (sought)
        look_in_registers(resources, sought, &found);
    /* Keeps the other arguments out of the registers until those have been searched. */
    __asm__ volatile("" : "+s"(arguments));
    uint32_t item = __builtin_amdgcn_workitem_id_x();
    GLOBAL struct scrub_wave *report = (GLOBAL struct scrub_wave *)arguments->waves +
                                       (__builtin_amdgcn_workgroup_id_x() * resources.items + item) / LANES;

    if (resources.items == SCRUB_UNIT_ITEMS)
        found.lds_found = scrub_lds(arguments->lds_size, sought, arguments->word);
    /* The pause makes the dispatcher turn to other compute units. Past the barrier, no two waves can share a place. */
    __builtin_amdgcn_s_sleep(127);
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    if (item % LANES == 0) {
        report->lds_found = found.lds_found;
        report->vectors_found = found.vectors_found;
        report->scalars_found = found.scalars_found;
        report->vectors = resources.vectors + resources.accumulators;
        __atomic_store_n(&report->scalars, resources.scalars + NAMED_APART, __ATOMIC_RELAXED);
    }
    if (may_stay) {
        if (item == 0 && scalar_place() < arguments->height)
            stay((GLOBAL uint32_t *)arguments->release);
        __builtin_amdgcn_s_barrier();
    }
    fill_registers_and_end(resources, arguments->word, report);
}
// NOLINTEND(performance-no-int-to-ptr)

/* Takes all of a compute unit's LDS and vector registers, and on most GPUs from gfx10 on all of its wave slots. */
KERNEL scrub_unit(__attribute__((unused)) struct scrub_arguments arguments)
{
    scrub((struct wave_resources){SCRUB_UNIT_ITEMS, SCALARS, VECTORS, ACCUMULATORS}, false);
    __asm__ volatile("" : : : LAST_SCALAR, LAST_VECTORS);
}

#ifdef __GFX9__
/* Keeps the low end of the scalar file taken, so that scrub_high is placed above it. */
KERNEL scrub_low(__attribute__((unused)) struct scrub_arguments arguments)
{
    scrub((struct wave_resources){SMALL_ITEMS, SCALARS - SCRUB_GRANULE, 16, 0}, true);
    __asm__ volatile("" : : : "s69", "v15");
}

KERNEL scrub_high(__attribute__((unused)) struct scrub_arguments arguments)
{
    scrub((struct wave_resources){SMALL_ITEMS, SCALARS, 16, 0}, false);
    __asm__ volatile("" : : : LAST_SCALAR, "v15");
}
#else
/* Keeps the low wave slots taken, so that its later workgroups get the high ones. */
KERNEL scrub_low(__attribute__((unused)) struct scrub_arguments arguments)
{
    scrub((struct wave_resources){SMALL_ITEMS, SCALARS, 16, 0}, true);
    __asm__ volatile("" : : : LAST_SCALAR, "v15");
}
#endif

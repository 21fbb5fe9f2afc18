/* Sample kernels for testing the interpreter. */
#include "samples.h"

/* Unoptimised, clang would call each body as a function, which puts back the registers that it changed. */
#define KERNEL(name) \
    __attribute__((always_inline)) kernel void name(global u32 *out, global const u32 *restrict first, \
                                                    global const u32 *restrict second, u32 number)
#define ITEM __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define GROUP_SIZE ((constant unsigned short *)__builtin_amdgcn_dispatch_ptr())[2]
#define GRID_SIZE ((constant u32 *)__builtin_amdgcn_dispatch_ptr())[3]
#define INDEX (GROUP * GROUP_SIZE + ITEM)
#define LARGE __attribute__((amdgpu_flat_work_group_size(1, 1024)))

static void meet(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

KERNEL(vector_add)
{
    if (INDEX < number)
        ((global float *)out)[INDEX] = ((global const float *)first)[INDEX] + ((global const float *)second)[INDEX];
}

KERNEL(by_lane)
{
    evaluate(first + 3 * INDEX, (global u64 *)out + MOST_EXPRESSIONS * INDEX);
}

KERNEL(by_wave)
{
    evaluate(first + 3 * GROUP, (global u64 *)out + MOST_EXPRESSIONS * GROUP);
}

/* out: the sum of all inputs, their largest, and then the inputs with each workgroup's reversed. */
LARGE KERNEL(cooperate)
{
    local u32 values[1024], sum;

    sum = 0;
    values[ITEM] = first[INDEX];
    meet();
    out[2 + INDEX] = values[GROUP_SIZE - 1 - ITEM];
    __atomic_fetch_add(&sum, values[ITEM], __ATOMIC_RELAXED);
    __atomic_fetch_max(&out[1], values[ITEM], __ATOMIC_RELAXED);
    meet();
    for (u32 seen = 0; !ITEM && !__atomic_compare_exchange_n(out, &seen, seen + sum, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);)
        ;
}

KERNEL(coordinates)
{
    u32 x = INDEX, y = __builtin_amdgcn_workgroup_id_y() * 3 + __builtin_amdgcn_workitem_id_y();
    u32 z = __builtin_amdgcn_workgroup_id_z() * 2 + __builtin_amdgcn_workitem_id_z();

    out[(z * number + y) * GRID_SIZE + x] += x | y << 8 | z << 16;
}

/* Each workgroup counts itself in out[0], notes where it is, and stays until the count reaches `number`. */
KERNEL(gather)
{
    u32 place;

#ifdef __gfx942__
    place = (__builtin_amdgcn_s_getreg(4 | 15 << 11) & 0xff3f) | __builtin_amdgcn_s_getreg(20 | 3 << 11) << 16;
#else
    place = __builtin_amdgcn_s_getreg(23 | 20 << 11);
#endif
    if (ITEM)
        return;
    __atomic_fetch_add(out, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(out, __ATOMIC_RELAXED) < number)
        __builtin_amdgcn_s_sleep(1);
    out[1 + GROUP] = place;
}

/* Counts in out[0] for ever. */
KERNEL(spin)
{
    for (u32 count = 1;; count++)
        __atomic_store_n(out, count, __ATOMIC_RELAXED);
}

/* Reports what it finds in the last LDS word of `number` bytes and in some registers, and leaves first[0] there. */
KERNEL(leftovers)
{
    volatile local u32 *word = (volatile local u32 *)(u64)(number - 4);
    u32 secret = first[0], found;

    out[LEFT_IN_LDS] = *word;
    *word = secret;
    __asm volatile("v_mov_b32 %0, v100\n v_mov_b32 v100, %1" : "=&v"(found) : "v"(secret) : "v100");
    out[LEFT_IN_VGPR] = found;
    __asm volatile("v_mov_b32 %0, s90\n v_readfirstlane_b32 s90, %1" : "=&v"(found) : "v"(secret) : "s90");
    out[LEFT_IN_SGPR] = found;
#ifdef __gfx942__
    __asm volatile("v_accvgpr_read_b32 %0, a50\n v_accvgpr_write_b32 a50, %1" : "=&v"(found) : "v"(secret) : "a50");
#endif
    out[LEFT_IN_AGPR] = found;
}

/* For many waves at once, of a size that no shader of gpuvalet's has. Each counts where it finds `number`, and leaves
 * first[0] there. Its sleep lets the other waves come before it goes. */
KERNEL(spread)
{
    volatile local u32 *word = (volatile local u32 *)(u64)1020;
    u32 secret = first[0], found[LEFTOVERS] = {[LEFT_IN_LDS] = *word};

    *word = secret;
    __asm volatile("v_mov_b32 %0, v50\n v_mov_b32 v50, %1" : "=&v"(found[LEFT_IN_VGPR]) : "v"(secret) : "v50");
    __asm volatile("v_mov_b32 %0, s97\n v_readfirstlane_b32 s97, %1" : "=&v"(found[LEFT_IN_SGPR]) : "v"(secret) : "s97");
    for (u32 i = 0; i <= LEFT_IN_SGPR; i++)
        if (found[i] == number)
            __atomic_fetch_add(&out[i], 1, __ATOMIC_RELAXED);
    __builtin_amdgcn_s_sleep(127);
}

/* Has 96 scalar registers on gfx942. The write to a trap temporary must be dropped. */
LARGE KERNEL(mark_vcc)
{
    __builtin_amdgcn_s_barrier();
    __asm volatile("s_not_b32 vcc_lo, 0x5ec2e7\n s_not_b32 ttmp2, 0x5ec2e7" : : : "vcc", "scc", "s85");
}

/* Its allocation ends far below v100. */
KERNEL(trespass)
{
    __asm volatile(".long 0x7ec80280"); /* v_mov_b32 v100, 0 */
}

KERNEL(unknown)
{
    __asm volatile(".long 0xffffffff");
}

KERNEL(trap)
{
    __builtin_trap();
}

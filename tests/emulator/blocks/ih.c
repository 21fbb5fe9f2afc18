/* The interrupt handler: entries in a ring in the guest's memory, and then an MSI. */
#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"
#include "tests/emulator/vfio_user.h"

#include "oss/osssys_4_2_0_offset.h"
#include "oss/osssys_4_2_0_sh_mask.h"

/* This generation's header calls its registers mm, not reg. Version 6 has the same ones. */
#define IH(name) (block_base(gpu, OSSSYS_HWID, 0, mm##name##_BASE_IDX) + mm##name)

#define IN_THE_GART 4      /* ih_v6_0_rb_cntl; otherwise the ring's addresses are physical */
#define KFD_DOORBELLS 1024 /* of one process */

/* The layout is the one that amdgpu_ih_decode_iv_helper reads. */
void ih_raise(struct gpu *gpu, struct interrupt interrupt)
{
    uint32_t control = *register_at(gpu, IH(IH_RB_CNTL)), *next = register_at(gpu, IH(IH_RB_WPTR));
    uint64_t time = gpu_clock();
    const uint32_t entry[8] = {interrupt.client | interrupt.source << 8 | interrupt.ring << 16 |
                                   interrupt.vm.vmid << 24,
                               time,
                               bits(time, 32, 16),
                               interrupt.vm.pasid | interrupt.node << 16,
                               interrupt.data[0],
                               interrupt.data[1]};

    if (!GET_FIELD(control, IH_RB_CNTL, RB_ENABLE))
        return;
    typeof(guest_write) *write = GET_FIELD(control, IH_RB_CNTL, MC_SPACE) == IN_THE_GART ? kernel_write : guest_write;
    write(gpu, (register_pair(gpu, IH(IH_RB_BASE), IH(IH_RB_BASE_HI)) << 8) + *next, entry, sizeof(entry));
    *next = (*next + sizeof(entry)) % (4U << GET_FIELD(control, IH_RB_CNTL, RB_SIZE));
    write(gpu, register_pair(gpu, IH(IH_RB_WPTR_ADDR_LO), IH(IH_RB_WPTR_ADDR_HI)), next, sizeof(*next));
    send_msi(gpu);
}

/* As gmc_v9_0_process_interrupt and gmc_v11_0_process_interrupt take it apart. KFD reads the cause from the ring's
 * number (event_interrupt_wq_v9). */
void ih_raise_fault(struct gpu *gpu, struct interrupt interrupt, uint64_t address, enum shader_access access)
{
    static const uint32_t kinds[] = {[SHADER_FETCH] = 0x10, [SHADER_WRITE] = 0x20, [SHADER_READ] = 0x40};
    const uint8_t not_present = 0x08;
    bool present = vm_transfer(gpu, &interrupt.vm, SHADER_READ, address, &(uint8_t){0}, 1);

    interrupt.ring = present ? kinds[access] : not_present;
    interrupt.data[0] = address >> 12;
    interrupt.data[1] = bits(address, 44, 4) | kinds[access];
    ih_raise(gpu, interrupt);
}

/* As event_interrupt_wq_v9 and event_interrupt_wq_v11 take it apart. */
uint32_t ih_bad_packet_context(const struct queue *queue, uint32_t code)
{
    return code * KFD_DOORBELLS + queue->doorbell / 2 % KFD_DOORBELLS;
}

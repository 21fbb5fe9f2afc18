/* What every power controller has: its mailbox, the shaders' clock limits, and the GPU's reset. */
#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/log.h"
#include "tests/emulator/registers.h"

#include "mp/mp_13_0_2_offset.h"
#include "smu_v13_0_6_ppsmc.h"

/* smu_v13_0_set_smu_mailbox_registers */
#define MESSAGE REGISTER(gpu, MP1, 0, MP1_SMN_C2PMSG_66)
#define ARGUMENT REGISTER(gpu, MP1, 0, MP1_SMN_C2PMSG_82)
#define RESULT REGISTER(gpu, MP1, 0, MP1_SMN_C2PMSG_90)

uint32_t smu_shader_limit(const struct gpu *gpu)
{
    return gpu->smu.determinism_mhz ?: gpu->smu.most_mhz;
}

/* The argument's upper half names the clock. */
uint32_t smu_set_clock(struct gpu *gpu, uint32_t *setting, uint32_t argument)
{
    if (gpu->faults.clocks_refused)
        return PPSMC_Result_Failed;
    *setting = bits(argument, 0, 16);
    log_gpu(gpu, "clock min=%u max=%u memory=%u determinism=%d", gpu->smu.least_mhz, smu_shader_limit(gpu),
            gpu->smu.most_memory_mhz, gpu->smu.determinism_mhz != 0);
    return PPSMC_Result_OK;
}

uint32_t smu_reset_gpu(struct gpu *gpu)
{
    log_gpu(gpu, "reset failed=%d", gpu->faults.reset_fails != 0);
    if (gpu->faults.reset_fails)
        return PPSMC_Result_Failed;
    gpu_reset(gpu);
    return PPSMC_Result_OK;
}

static void on_message(struct gpu *gpu, unsigned, uint32_t message)
{
    uint32_t argument = *register_at(gpu, ARGUMENT), result = gpu->chip->smu_obey(gpu, message, argument);

    *register_at(gpu, ARGUMENT) = gpu->chip->smu_answer(gpu, message, argument);
    *register_at(gpu, RESULT) = result;
}

void smu_attach(struct gpu *gpu, uint64_t firmware_flags)
{
    register_constant(gpu, firmware_flags, 1); /* interrupts are enabled: the firmware runs */
    register_default(gpu, RESULT, PPSMC_Result_OK);
    on_write(gpu, MESSAGE, on_message, 0);
}

/* Memory errors, in poison mode: the machine-check banks that the power controller hands to the driver, and the PSP's
 * trusted application that turns a bank's address into a physical one. */
#include <string.h>

#include "mi300x.h"
#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/log.h"
#include "tests/emulator/memory.h"

#include "soc15_ih_clientid.h"
#include "ta_ras_if.h"
#include "umc/umc_12_0_0_sh_mask.h"

/* enum mca_reg_idx */
enum {
    BANK_STATUS = 1,
    BANK_ADDRESS = 2,
    BANK_MISC0 = 3,
    BANK_IPID = 5,
    BANK_REGISTERS = 16
};

#define STATUS(field) MCA_UMC_UMC0_MCUMC_STATUST0__##field##_MASK
#define UMC_IPID (0x96ULL << 32) /* smu_v13_0_6_mca_ipid_table */
#define ONE_ERROR (1ULL << 32)   /* MCA_REG__MISC0__ERRCNT */
#define CHANNELS 128             /* a bank has only the address within its channel; all errors are in the first */

bool ras_add_error(struct gpu *gpu, bool deferred, uint64_t address)
{
    struct error_banks *banks = &gpu->errors;

    if (!gpu->has_ras || banks->count == COUNT(banks->list) || address >= gpu->vram_bytes)
        return false;
    banks->list[banks->count++] = (struct error_bank){.deferred = deferred, .address = address};
    log_gpu(gpu, "memory_error deferred=%d", deferred);
    /* gmc_v9_0_sw_init's ecc_irq. The driver learns of a corrected error only by asking. */
    if (deferred && !gpu->faults.error_unannounced)
        ih_raise(gpu, (struct interrupt){.client = SOC15_IH_CLIENTID_DF});
    return true;
}

/* The driver has asked for banks to be cleared as they are read (smu_v13_0_6_mca_set_debug_mode). */
uint32_t ras_count_banks(struct gpu *gpu)
{
    struct error_banks *banks = &gpu->errors;
    unsigned kept = 0;

    for (unsigned i = 0; i < banks->count; i++)
        if (!banks->list[i].was_read)
            banks->list[kept++] = banks->list[i];
    return banks->count = kept;
}

/* The argument is the bank's index and an offset in bytes (__smu_v13_0_6_mca_dump_bank). */
uint32_t ras_read_bank(struct gpu *gpu, uint32_t argument)
{
    unsigned index = bits(argument, 16, 16), word = bits(argument, 2, 14);

    if (index >= gpu->errors.count || word >= 2 * BANK_REGISTERS)
        return 0;

    struct error_bank *bank = &gpu->errors.list[index];
    const uint64_t registers[BANK_REGISTERS] = {
        [BANK_STATUS] = STATUS(Val) | STATUS(AddrV) | (bank->deferred ? STATUS(Deferred) | STATUS(UECC) : STATUS(CECC)),
        [BANK_ADDRESS] = bank->address / CHANNELS,
        [BANK_MISC0] = ONE_ERROR,
        [BANK_IPID] = UMC_IPID};
    bank->was_read |= word == 2 * BANK_REGISTERS - 1;
    return bits(registers[word / 2], word % 2 * 32, 32);
}

/* Every other command, such as one to enable a block, succeeds and does nothing. */
void ras_invoke(struct gpu *gpu)
{
    struct ta_ras_shared_memory shared;
    const struct ta_ras_mca_addr *asked = &shared.ras_in_message.address.ma;

    kernel_read(gpu, gpu->psp.ras_buffer, &shared, sizeof(shared));
    memset(&shared.ras_out_message, 0, sizeof(shared.ras_out_message));
    if (shared.cmd_id == TA_RAS_COMMAND__QUERY_ADDRESS)
        shared.ras_out_message.address =
            (struct ta_ras_query_address_output){.ma = *asked, .pa.pa = asked->err_addr * CHANNELS};
    shared.resp_id = RSP_ID(shared.cmd_id);
    shared.ras_status = shared.cmd_id == TA_RAS_COMMAND__TRIGGER_ERROR ? TA_RAS_STATUS__ERROR_UNSUPPORTED_ERROR_INJ
                                                                       : TA_RAS_STATUS__SUCCESS;
    kernel_write(gpu, gpu->psp.ras_buffer, &shared, sizeof(shared));
}

/* The power controller: clock limits, which slow nothing, the GPU's reset, and its sleep (BACO). Clocks are in MHz. */
#include <sys/param.h>

#include "rx7900xtx.h"
#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/log.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/registers.h"

#include "atomfirmware.h"
#include "mp/mp_13_0_2_offset.h"
#include "smu13_driver_if_v13_0_0.h"
#include "smu_v13_0_0_ppsmc.h"
/* It needs the headers above. */
#include "smu_v13_0_0_pptable.h"
#include "tests/emulator/queues/queue.h"

#define DEBUG_MESSAGE REGISTER(gpu, MP1, 0, MP1_SMN_C2PMSG_75)
#define DEBUG_RESET 2
#define FIRMWARE_FLAGS (0x3b10024 / 4) /* smu_v13_0_check_fw_status */
#define FIRMWARE_VERSION 0x4e7e00
#define BASE_SHADER_MHZ 1900 /* profile_standard */
#define POWER_LIMIT_WATTS 339
#define TEMPERATURE_LIMIT 110
#define COUNT_LEVELS 0xff      /* in place of a level's index */
#define ANY_BETWEEN (1U << 31) /* with the count: the clock is not bound to its levels */

/* Each clock has two. */
static const uint16_t levels[PPCLK_COUNT][2] = {
    [PPCLK_GFXCLK] = {500, 2498}, [PPCLK_SOCCLK] = {500, 1500}, [PPCLK_UCLK] = {96, 1249}, [PPCLK_FCLK] = {600, 2300}};

static const uint32_t features = 1U << FEATURE_DPM_GFXCLK_BIT | 1U << FEATURE_DPM_UCLK_BIT |
                                 1U << FEATURE_DPM_FCLK_BIT | 1U << FEATURE_DPM_SOCCLK_BIT |
                                 1U << FEATURE_DPM_MP0CLK_BIT | 1U << FEATURE_DPM_LINK_BIT | 1U << FEATURE_BACO_BIT |
                                 1U << FEATURE_THROTTLERS_BIT;

void smu_13_0_0_reset(struct gpu *gpu)
{
    gpu->smu = (typeof(gpu->smu)){.least_mhz = levels[PPCLK_GFXCLK][0],
                                  .most_mhz = levels[PPCLK_GFXCLK][1],
                                  .most_memory_mhz = levels[PPCLK_UCLK][1]};
}

static void write_power_play_table(struct gpu *gpu)
{
    const struct smu_13_0_0_powerplay_table table = {
        .platform_caps = SMU_13_0_0_PP_PLATFORM_CAP_BACO,
        .software_shutdown_temp = TEMPERATURE_LIMIT,
        .smc_pptable.SkuTable = {.SocketPowerLimitAc = {POWER_LIMIT_WATTS},
                                 .SocketPowerLimitDc = {POWER_LIMIT_WATTS},
                                 .MsgLimits.Power = {{POWER_LIMIT_WATTS}},
                                 .DriverReportedClocks.BaseClockAc = BASE_SHADER_MHZ}};

    kernel_write(gpu, gpu->smu.table, &table, sizeof(table));
}

static void write_metrics(struct gpu *gpu)
{
    const SmuMetricsExternal_t metrics = {
        .SmuMetrics = {.CurrClock = {[PPCLK_GFXCLK] = gpu->smu.most_mhz, [PPCLK_UCLK] = gpu->smu.most_memory_mhz},
                       .AverageGfxclkFrequencyPreDs = gpu->smu.most_mhz,
                       .AverageGfxclkFrequencyPostDs = gpu->smu.most_mhz,
                       .AverageGfxActivity = queues_have_waves(gpu) ? 100 : 0,
                       .MetricsCounter = ++gpu->smu.samples,
                       .PublicSerialNumberUpper = 0xe3a97900,
                       .PublicSerialNumberLower = gpu->bus}};

    kernel_write(gpu, gpu->smu.table, &metrics, sizeof(metrics));
}

/* Nothing can be overclocked, so that table is empty. */
static void write_table(struct gpu *gpu, unsigned table)
{
    if (table == TABLE_COMBO_PPTABLE)
        write_power_play_table(gpu);
    if (table == TABLE_SMU_METRICS)
        write_metrics(gpu);
    if (table == TABLE_OVERDRIVE)
        kernel_write(gpu, gpu->smu.table, &(OverDriveTableExternal_t){0}, sizeof(OverDriveTableExternal_t));
}

/* With no audio function, smu_v13_0_baco_enter sends only this. On hardware it arms the change for the next D3. */
static void arm(struct gpu *gpu, uint32_t sequence)
{
    log_gpu(gpu, "%s", sequence == BACO_SEQUENCE ? "sleep" : "wake");
    if (sequence == BACO_SEQUENCE)
        gpu_reset(gpu);
}

/* The argument's upper half names the clock. */
uint32_t smu_13_0_0_answer(struct gpu *, uint32_t message, uint32_t argument)
{
    unsigned clock = (argument >> 16) % PPCLK_COUNT, level = bits(argument, 0, 8);

    switch (message) {
    case PPSMC_MSG_GetSmuVersion:
        return FIRMWARE_VERSION;
    case PPSMC_MSG_GetDriverIfVersion:
        return SMU13_0_0_DRIVER_IF_VERSION;
    case PPSMC_MSG_GetRunningSmuFeaturesLow:
        return features;
    case PPSMC_MSG_GetDpmFreqByIndex:
        if (level == COUNT_LEVELS)
            return COUNT(levels[0]) | (clock == PPCLK_GFXCLK ? ANY_BETWEEN : 0);
        return levels[clock][level > 0];
    case PPSMC_MSG_GetPptLimit:
        return POWER_LIMIT_WATTS;
    default:
        return 0;
    }
}

/* A message that is not listed succeeds and does nothing. */
uint32_t smu_13_0_0_obey(struct gpu *gpu, uint32_t message, uint32_t argument)
{
    /* Newer drivers lift a limit by asking for the least or the most that the argument can hold. */
    unsigned clock = (argument >> 16) % PPCLK_COUNT;
    uint32_t mhz = MIN(MAX(bits(argument, 0, 16), levels[clock][0]), levels[clock][1]);

    if (message == PPSMC_MSG_Mode1Reset)
        return smu_reset_gpu(gpu);
    if (message == PPSMC_MSG_SetSoftMinByFreq && clock == PPCLK_GFXCLK)
        return smu_set_clock(gpu, &gpu->smu.least_mhz, mhz);
    if (message == PPSMC_MSG_SetSoftMaxByFreq && clock == PPCLK_GFXCLK)
        return smu_set_clock(gpu, &gpu->smu.most_mhz, mhz);
    if (message == PPSMC_MSG_SetSoftMaxByFreq && clock == PPCLK_UCLK)
        return smu_set_clock(gpu, &gpu->smu.most_memory_mhz, mhz);
    if (message == PPSMC_MSG_SetDriverDramAddrHigh)
        gpu->smu.table = join(gpu->smu.table, argument);
    if (message == PPSMC_MSG_SetDriverDramAddrLow)
        gpu->smu.table = join(argument, gpu->smu.table >> 32);
    if (message == PPSMC_MSG_TransferTableSmu2Dram)
        write_table(gpu, bits(argument, 0, 16));
    if (message == PPSMC_MSG_ArmD3)
        arm(gpu, argument);
    return PPSMC_Result_OK;
}

/* Drivers after 6.12 ask for the reset through a second mailbox, and wait for no answer (smu_v13_0_0_mode1_reset). */
static void on_debug_message(struct gpu *gpu, unsigned, uint32_t message)
{
    if (message == DEBUG_RESET)
        smu_reset_gpu(gpu);
}

void smu_13_0_0_attach(struct gpu *gpu)
{
    smu_attach(gpu, FIRMWARE_FLAGS);
    on_write(gpu, DEBUG_MESSAGE, on_debug_message, 0);
}

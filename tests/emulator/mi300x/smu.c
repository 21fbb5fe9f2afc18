/* The power controller: clock limits, which slow nothing, and the GPU's reset. Clocks are in MHz. */
#include "mi300x.h"
#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/memory.h"

#include "smu_v13_0_6_pmfw.h"
#include "smu_v13_0_6_ppsmc.h"
#include "tests/emulator/queues/queue.h"

#define FIRMWARE_FLAGS (0x3b10028 / 4) /* smu_v13_0_6_check_fw_status */

#define FIRMWARE_VERSION 0x557000
#define INTERFACE_VERSION 0x08042024
#define LEAST_SHADER_MHZ 500
#define MOST_SHADER_MHZ 2100
#define POWER_LIMIT_WATTS 750
#define TEMPERATURE_LIMIT 100
#define LAST_LEVEL 0xff /* asks for the index of the last one */
#define Q10(number) ((number) << 10)

/* Of every clock but the shaders'. */
static const uint32_t levels[] = {900, 1100, 1200, 1300};

static const uint32_t features = 1U << FEATURE_DATA_CALCULATION | 1U << FEATURE_DPM_FCLK | 1U << FEATURE_DPM_GFXCLK |
                                 1U << FEATURE_DPM_LCLK | 1U << FEATURE_DPM_SOCCLK | 1U << FEATURE_DPM_UCLK |
                                 1U << FEATURE_DPM_VCN | 1U << FEATURE_DPM_XGMI | 1U << FEATURE_PPT |
                                 1U << FEATURE_TDC | 1U << FEATURE_THERMAL;

void smu_13_0_6_reset(struct gpu *gpu)
{
    gpu->smu = (typeof(gpu->smu)){
        .least_mhz = LEAST_SHADER_MHZ, .most_mhz = MOST_SHADER_MHZ, .most_memory_mhz = levels[COUNT(levels) - 1]};
}

static void write_metrics(struct gpu *gpu)
{
    MetricsTableX_t metrics = {.AccumulationCounter = ++gpu->smu.samples,
                               .MaxSocketPowerLimit = Q10(POWER_LIMIT_WATTS),
                               .MaxSocketTemperature = Q10(45),
                               .SocketPower = Q10(POWER_LIMIT_WATTS / 5),
                               .SocketGfxBusy = Q10(queues_have_waves(gpu) ? 100 : 0),
                               .MinGfxclkFrequency = Q10(LEAST_SHADER_MHZ),
                               .MaxGfxclkFrequency = Q10(MOST_SHADER_MHZ),
                               .UclkFrequency = Q10(levels[0]),
                               .PublicSerialNumber_AID = {0xe3a9c0de00000000 + gpu->bus}};

    for (size_t i = 0; i < COUNT(levels); i++)
        metrics.FclkFrequencyTable[i] = metrics.SocclkFrequencyTable[i] = metrics.VclkFrequencyTable[i] =
            metrics.DclkFrequencyTable[i] = metrics.UclkFrequencyTable[i] = Q10(levels[i]);
    for (unsigned xcc = 0; xcc < MI300X_XCCS; xcc++)
        metrics.GfxclkFrequency[xcc] = Q10(smu_shader_limit(gpu));
    kernel_write(gpu, gpu->smu.table, &metrics, sizeof(metrics));
}

uint32_t smu_13_0_6_answer(struct gpu *gpu, uint32_t message, uint32_t argument)
{
    switch (message) {
    case PPSMC_MSG_GetSmuVersion:
        return FIRMWARE_VERSION;
    case PPSMC_MSG_GetDriverIfVersion:
        return INTERFACE_VERSION;
    case PPSMC_MSG_GetEnabledSmuFeaturesLow:
        return features;
    case PPSMC_MSG_GetMinDpmFreq:
        return levels[0];
    case PPSMC_MSG_GetMaxDpmFreq:
        return levels[COUNT(levels) - 1];
    case PPSMC_MSG_GetDpmFreqByIndex:
        return bits(argument, 0, 8) == LAST_LEVEL ? COUNT(levels) - 1 : levels[argument % COUNT(levels)];
    case PPSMC_MSG_GetMinGfxDpmFreq:
        return LEAST_SHADER_MHZ;
    case PPSMC_MSG_GetMaxGfxDpmFreq:
        return MOST_SHADER_MHZ;
    case PPSMC_MSG_GetPptLimit:
        return POWER_LIMIT_WATTS;
    case PPSMC_MSG_ReadThrottlerLimit:
    case PPSMC_MSG_GetCTFLimit:
        return TEMPERATURE_LIMIT;
    case PPSMC_MSG_QueryValidMcaCeCount:
        return ras_count_banks(gpu);
    case PPSMC_MSG_McaBankCeDumpDW:
        return ras_read_bank(gpu, argument);
    default:
        return 0;
    }
}

/* A message that is not listed succeeds and does nothing. */
uint32_t smu_13_0_6_obey(struct gpu *gpu, uint32_t message, uint32_t argument)
{
    switch (message) {
    case PPSMC_MSG_GfxDriverReset:
        return smu_reset_gpu(gpu);
    case PPSMC_MSG_SetSoftMinGfxClk:
        return smu_set_clock(gpu, &gpu->smu.least_mhz, argument);
    case PPSMC_MSG_SetSoftMaxGfxClk:
        return smu_set_clock(gpu, &gpu->smu.most_mhz, argument);
    case PPSMC_MSG_SetSoftMaxByFreq:
        return smu_set_clock(gpu, &gpu->smu.most_memory_mhz, argument);
    case PPSMC_MSG_EnableDeterminism:
        return smu_set_clock(gpu, &gpu->smu.determinism_mhz, argument);
    case PPSMC_MSG_DisableDeterminism:
        return smu_set_clock(gpu, &gpu->smu.determinism_mhz, 0);
    case PPSMC_MSG_SetDriverDramAddrHigh:
        gpu->smu.table = join(gpu->smu.table, argument);
        break;
    case PPSMC_MSG_SetDriverDramAddrLow:
        gpu->smu.table = join(argument, gpu->smu.table >> 32);
        break;
    case PPSMC_MSG_GetMetricsTable:
        write_metrics(gpu);
        break;
    case PPSMC_MSG_RequestI2cTransaction:
        eeprom_transfer(gpu);
        break;
    }
    return PPSMC_Result_OK;
}

void smu_13_0_6_attach(struct gpu *gpu)
{
    smu_attach(gpu, FIRMWARE_FLAGS);
    if (gpu->has_ras)
        eeprom_init(gpu);
}

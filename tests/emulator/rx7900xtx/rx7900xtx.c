/* A Radeon RX 7900 XTX with no display block, and 16 compute units for the real one's 96. Its engines are uneven, as on
 * the models of that chip with some fused off. */
#include "rx7900xtx.h"

#include <err.h>
#include <sysexits.h>

#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/blocks/tables.h"
#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#include "amdgpu_ucode.h"
#include "discovery.h"
#include "ivsrcid/gfx/irqsrcs_gfx_11_0_0.h"
#include "oss/osssys_6_0_0_offset.h"
#include "soc15_ih_clientid.h"

#define GC_BASES 0x1260, 0xa000, 0x1c000, 0x2402c00, 0x2403000
#define MP_BASES 0x16000, 0xdc0000, 0xe00000, 0xe40000
#define HALF_IMAGE (FIRMWARE_IMAGE_BYTES / 2)
#define SECOND_HALF (FIRMWARE_IMAGE_OFFSET + HALF_IMAGE)

/* mes_v11_0_set_hw_resources reads five bases of GC, MMHUB and OSSSYS. */
static const struct block blocks[] = {
    {GC_HWID, {11, 0, 0}, .instances = 1, .bases = {GC_BASES}},
    {SDMA0_HWID, {6, 0, 0}, .instances = 1, .bases = {GC_BASES}},
    {SDMA1_HWID, {6, 0, 0}, .instances = 1, .bases = {GC_BASES}},
    {MMHUB_HWID, {3, 0, 0}, .instances = 1, .bases = {0x1a000, 0x2408800, 0x2408900, 0x2408a00, 0x2408b00}},
    {NBIF_HWID, {4, 3, 0}, .instances = 1, .bases = {0, 0x14, 0xd20, 0x10400, 0x241b000, 0x4040000}},
    {MP0_HWID, {13, 0, 0}, .instances = 1, .bases = {MP_BASES}},
    {MP1_HWID, {13, 0, 0}, .instances = 1, .bases = {MP_BASES}},
    {OSSSYS_HWID, {6, 0, 0}, .instances = 1, .bases = {0x10a0, 0x240a000, 0x240a100, 0x240a200, 0x240a300}},
    {HDP_HWID, {6, 0, 0}, .instances = 1, .bases = {0xf20, 0x240a400}},
    {ATHUB_HWID, {3, 0, 0}, .instances = 1, .bases = {0xc00, 0x2408c00}},
    {SMUIO_HWID, {13, 0, 6}, .instances = 1, .bases = {0x16800, 0x16a00, 0x2401000, 0x3440000}},
    {THM_HWID, {13, 0, 3}, .instances = 1, .bases = {0x16600, 0x2400c00}},
    {DF_HWID, {4, 3, 0}, .instances = 1, .bases = {0x7000, 0x240b800, 0x7c00000}},
    {UMC_HWID, {8, 10, 0}, .instances = 1, .bases = {0x14000, 0x54000}},
    {VCN_HWID, {4, 0, 0}, .instances = 1, .fused_off = true, .bases = {0x7800, 0x7e00}},
};

static const struct gc_info_v1_2 gc_info = {
    .header = {GC_TABLE_ID, 1, 2, sizeof(gc_info)},
    .gc_num_se = 3,
    .gc_num_sa_per_se = 2,
    .gc_num_wgp0_per_sa = 2,
    .gc_num_rb_per_se = 2,
    .gc_num_gl2c = 24,
    .gc_num_gprs = 1536,
    .gc_num_max_gs_thds = 32,
    .gc_gs_table_depth = 32,
    .gc_gsprim_buff_depth = 1792,
    .gc_wave_size = 32,
    .gc_max_waves_per_simd = 16,
    .gc_max_scratch_slots_per_cu = 32,
    .gc_lds_size = 64,
    .gc_num_sc_per_se = 2,
    .gc_num_packer_per_sc = 2,
    .gc_num_tcp_per_sa = 4,
    .gc_num_tcp_per_wpg = 2,
    .gc_tcp_l1_size = 32,
    .gc_num_sqc_per_wgp = 1,
    .gc_l1_instruction_cache_size_per_sqc = 32,
    .gc_l1_data_cache_size_per_sqc = 16,
    .gc_gl1c_per_sa = 1,
    .gc_gl1c_size_per_instance = 256,
    .gc_gl2c_per_gpu = 6144,
};

/* The least with which Linux 7.3 enables the cleaner shader, and user queues too (gfx_v11_0_sw_init,
 * sdma_v6_0_sw_init). */
static const struct firmware_set firmware_sets[] = {
    {.mec = 2450, .me = 2280, .pfp = 2370, .mes = 99, .sdma = 24},
    {.mec = 3450, .me = 3090, .pfp = 3190, .mes = 147, .sdma = 27},
};

const struct firmware_set *rx7900xtx_firmware(const struct gpu *gpu)
{
    for (size_t i = 0; i < COUNT(firmware_sets); i++)
        if (firmware_sets[i].mec == gpu->mec_on_disk)
            return &firmware_sets[i];
    errx(EX_USAGE, "the Radeon has no firmware with MEC %u", gpu->mec_on_disk);
}

/* Each of these images is half code and half data. */
static void write_processor(const char *name, uint32_t version)
{
    const struct gfx_firmware_header_v2_0 header = {{.header_version_major = 2, .ucode_version = version},
                                                    .ucode_feature_version = 29,
                                                    .ucode_offset_bytes = FIRMWARE_IMAGE_OFFSET,
                                                    .ucode_size_bytes = HALF_IMAGE,
                                                    .data_offset_bytes = SECOND_HALF,
                                                    .data_size_bytes = HALF_IMAGE};

    firmware_write(name, &header, sizeof(header));
}

static void write_firmware(const struct gpu *gpu)
{
    const struct firmware_set *versions = rx7900xtx_firmware(gpu);
    const struct mes_firmware_header_v1_0 mes = {{.header_version_major = 1, .ucode_version = versions->mes},
                                                 .mes_ucode_offset_bytes = FIRMWARE_IMAGE_OFFSET,
                                                 .mes_ucode_size_bytes = HALF_IMAGE,
                                                 .mes_ucode_data_offset_bytes = SECOND_HALF,
                                                 .mes_ucode_data_size_bytes = HALF_IMAGE};
    const struct imu_firmware_header_v1_0 imu = {{.header_version_major = 1, .ucode_version = 1},
                                                 .imu_iram_ucode_size_bytes = HALF_IMAGE,
                                                 .imu_dram_ucode_size_bytes = HALF_IMAGE};
    const struct sdma_firmware_header_v2_0 sdma = {{.header_version_major = 2, .ucode_version = versions->sdma},
                                                   .ucode_feature_version = 60,
                                                   .ctx_ucode_size_bytes = HALF_IMAGE,
                                                   .ctl_ucode_offset = SECOND_HALF,
                                                   .ctl_ucode_size_bytes = HALF_IMAGE};
    const struct rlc_firmware_header_v2_0 rlc = {.header = {.header_version_major = 2, .ucode_version = 1}};
    const struct smc_firmware_header_v2_1 smu = {.v1_0.header = {.header_version_major = 2, .header_version_minor = 1}};

    write_processor("gc_11_0_0_pfp.bin", versions->pfp);
    write_processor("gc_11_0_0_me.bin", versions->me);
    write_processor("gc_11_0_0_mec.bin", versions->mec);
    firmware_write("gc_11_0_0_mes_2.bin", &mes, sizeof(mes));
    firmware_write("gc_11_0_0_mes1.bin", &mes, sizeof(mes));
    firmware_write("gc_11_0_0_imu.bin", &imu, sizeof(imu));
    firmware_write("gc_11_0_0_rlc.bin", &rlc, sizeof(rlc));
    firmware_write("sdma_6_0_0.bin", &sdma, sizeof(sdma));
    firmware_write("smu_13_0_0.bin", &smu, sizeof(smu));
    firmware_write_package("psp_13_0_0_sos.bin", &(struct firmware_part){PSP_FW_TYPE_PSP_SOS, PSP_OS_VERSION}, 1);
    firmware_write_package("psp_13_0_0_ta.bin", NULL, 0);
}

static void attach(struct gpu *gpu)
{
    nbio_4_3_attach(gpu);
    psp_attach(gpu);
    smu_13_0_0_attach(gpu);
    smuio_13_0_6_attach(gpu);
    gfxhub_3_attach(gpu);
    mmhub_3_attach(gpu);
    gc_11_attach(gpu);
    sdma_6_attach(gpu);
}

static void interrupt(const struct queue *queue, enum cause cause, uint32_t context)
{
    struct interrupt entry = {SOC21_IH_CLIENTID_GRBM_CP, GFX_11_0_0__SRCID__CP_EOP_INTERRUPT, queue->ring_id,
                              .vm = *queue_vm(queue), .data = {context}};

    if (cause == CAUSE_SDMA_TRAP) { /* as sdma_v6_0_process_trap_irq takes it apart */
        entry.client = SOC21_IH_CLIENTID_GFX;
        entry.source = GFX_11_0_0__SRCID__SDMA_TRAP;
        entry.ring |= queue->sdma_engine << 4;
    } else if (cause == CAUSE_BAD_PACKET) {
        entry.source = GFX_11_0_0__SRCID__CP_BAD_OPCODE_ERROR;
        entry.data[0] = ih_bad_packet_context(queue, context);
    }
    ih_raise(queue->gpu, entry);
}

static void report_fault(const struct queue *queue, uint64_t address, enum shader_access access)
{
    const struct vm *vm = queue_vm(queue);

    gfxhub_3_note_fault(queue->gpu, vm->vmid, access == SHADER_WRITE);
    ih_raise_fault(queue->gpu, (struct interrupt){SOC21_IH_CLIENTID_GFX, GFX_11_0_0__SRCID__UTCL2_FAULT, .vm = *vm},
                   address, access);
}

/* The copy engines are part of GC, and use its hub. */
static struct vm vm_of(const struct queue *queue, unsigned vmid)
{
    struct gpu *gpu = queue->gpu;

    return (struct vm){gfxhub_3_root(gpu, vmid), vmid,
                       *register_at(gpu, REGISTER(gpu, OSSSYS, 0, IH_VMID_0_LUT) + vmid)};
}

static uint64_t register_of(const struct queue *, uint32_t number)
{
    return number;
}

const struct chip rx7900xtx = {
    .name = "rx7900xtx",
    .device_id = 0x744c,
    .revision = 0xc8,
    .class_code = 0x038000, /* a display controller that is no VGA */
    .register_bytes = 1 * MIB,
    .doorbell_bytes = 2 * MIB,
    .layout = {GFX1100, 1, .engines = 3, .arrays_per_engine = 2, .compute_units = {{4, 2}, {4, 2}, {2, 2}}},
    .blocks = blocks,
    .block_count = COUNT(blocks),
    .gc_info = &gc_info,
    .gc_info_bytes = sizeof(gc_info),
    .cleaner_firmware = 2450, /* gfx_v11_0_sw_init */
    .write_firmware = write_firmware,
    .attach = attach,
    .reset = smu_13_0_0_reset,
    .smu_obey = smu_13_0_0_obey,
    .smu_answer = smu_13_0_0_answer,
    .interrupt = interrupt,
    .report_fault = report_fault,
    .vm_of = vm_of,
    .register_of = register_of,
    .gds_of = gc_11_gds_of,
    .queue_packet = kiq_packet,
};

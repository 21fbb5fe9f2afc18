/* An Instinct MI300X, with 48 compute units for the real one's 304. Like the real one's, its engines are uneven. */
#include "mi300x.h"

#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/blocks/tables.h"
#include "tests/emulator/queues/queue.h"
#include "tests/emulator/registers.h"

#include "amdgpu_ucode.h"
#include "discovery.h"
#include "ivsrcid/gfx/irqsrcs_gfx_9_0.h"
#include "ivsrcid/sdma0/irqsrcs_sdma0_4_0.h"
#include "ivsrcid/vmc/irqsrcs_vmc_1_0.h"
#include "oss/osssys_4_2_0_offset.h"
#include "smuio/smuio_13_0_3_offset.h"
#include "smuio/smuio_13_0_3_sh_mask.h"
#include "soc15_ih_clientid.h"

#define PACKAGE_OAM 1 /* smuio_v13_0_3_get_pkg_type */

static const struct block blocks[] = {
    {GC_HWID, {9, 4, 3}, .instances = MI300X_XCCS, .bases = {0x2000, 0xa000, 0x2402c00}},
    {SDMA0_HWID,
     {4, 4, 2},
     .instances = MI300X_DIES * MI300X_SDMA_PER_DIE,
     .per_die = MI300X_SDMA_PER_DIE,
     .step = 0x800,
     .bases = {0x24000, 0x2445400}},
    {MMHUB_HWID, {1, 8, 0}, .instances = MI300X_DIES, .bases = {0x18000, 0x2408800}},
    /* With a sub-revision of 0 the driver stops at "Unsupported A0 hardware". */
    {NBIF_HWID,
     {7, 9, 0},
     .sub_revision = 1,
     .instances = MI300X_DIES,
     .bases = {0, 0x14, 0xd20, 0x10400, 0x241b000, 0x4040000, 0x5000000, 0x6000000, 0x4040000, 0x7000000}},
    {MP0_HWID, {13, 0, 6}, .instances = 1, .bases = {0x16000, 0xdc0000, 0xe00000, 0xe40000}},
    {MP1_HWID, {13, 0, 6}, .instances = 1, .bases = {0x16000, 0xdc0000, 0xe00000, 0xe40000}},
    {OSSSYS_HWID, {4, 4, 2}, .instances = 1, .bases = {0x10a0, 0x240a000}},
    {HDP_HWID, {4, 4, 2}, .instances = 1, .bases = {0xf20, 0x240a400}},
    {ATHUB_HWID, {1, 8, 0}, .instances = 1, .bases = {0xc20, 0x2408c00}},
    {SMUIO_HWID, {13, 0, 3}, .instances = 1, .bases = {0x16800, 0x16a00, 0x2401000, 0x3440000}},
    {THM_HWID, {13, 0, 6}, .instances = 1, .bases = {0x16600, 0x2400c00}},
    {DF_HWID, {4, 6, 2}, .instances = 1, .bases = {0x7000, 0x240b800, 0x7c00000}},
    {UMC_HWID, {12, 0, 0}, .instances = 1, .bases = {0x14000, 0x54000}},
    /* The driver insists on a video engine. One that is fused off needs no model. */
    {VCN_HWID, {4, 0, 3}, .instances = 1, .fused_off = true, .bases = {0x7800, 0x7e00}},
};

static const struct gc_info_v2_1 gc_info = {
    .header = {GC_TABLE_ID, 2, 1, sizeof(gc_info)},
    .gc_num_se = 4,
    .gc_num_sh_per_se = 1,
    .gc_num_cu_per_sh = MI300X_MOST_UNITS,
    .gc_num_rb_per_se = 1,
    .gc_num_tccs = 16,
    .gc_num_gprs = 256,
    .gc_num_max_gs_thds = 32,
    .gc_gs_table_depth = 32,
    .gc_gsprim_buff_depth = 1792,
    .gc_wave_size = 64,
    .gc_max_waves_per_simd = 8,
    .gc_max_scratch_slots_per_cu = 32,
    .gc_lds_size = 64,
    .gc_num_sc_per_se = 1,
    .gc_num_packer_per_sc = 1,
    .gc_num_tcp_per_sh = MI300X_MOST_UNITS,
    .gc_tcp_size_per_cu = 32,
    .gc_num_cu_per_sqc = 2,
    .gc_instruction_cache_size_per_sqc = 64,
    .gc_scalar_data_cache_size_per_sqc = 16,
    .gc_tcc_size = 4096,
};

static void write_firmware(const struct gpu *gpu)
{
    const struct gfx_firmware_header_v1_0 mec = {{.header_version_major = 1, .ucode_version = gpu->mec_on_disk},
                                                 .ucode_feature_version = 50,
                                                 .jt_offset = 960,
                                                 .jt_size = 64};
    const struct rlc_firmware_header_v2_0 rlc = {.header = {.header_version_major = 2, .ucode_version = 1}};
    const struct sdma_firmware_header_v1_0 sdma = {{.header_version_major = 1, .ucode_version = 24},
                                                   .ucode_feature_version = 44};
    const struct smc_firmware_header_v2_1 smu = {.v1_0.header = {.header_version_major = 2, .header_version_minor = 1}};
    const struct firmware_part applications[] = {{TA_FW_TYPE_PSP_XGMI, 0x20000014},
                                                 {TA_FW_TYPE_PSP_RAS, RAS_TA_VERSION}};

    firmware_write("gc_9_4_3_mec.bin", &mec, sizeof(mec));
    firmware_write("gc_9_4_3_rlc.bin", &rlc, sizeof(rlc));
    firmware_write("sdma_4_4_2.bin", &sdma, sizeof(sdma));
    firmware_write("smu_13_0_6.bin", &smu, sizeof(smu));
    firmware_write_package("psp_13_0_6_sos.bin", &(struct firmware_part){PSP_FW_TYPE_PSP_SOS, PSP_OS_VERSION}, 1);
    firmware_write_package("psp_13_0_6_ta.bin", applications, gpu->has_ras ? 2 : 1);
}

static void attach(struct gpu *gpu)
{
    nbio_7_9_attach(gpu);
    psp_attach(gpu);
    smu_13_0_6_attach(gpu);
    gfxhub_1_2_attach(gpu);
    mmhub_1_8_attach(gpu);
    gc_9_4_3_attach(gpu);
    sdma_4_4_2_attach(gpu);
    register_default(gpu, REGISTER(gpu, SMUIO, 0, SMUIO_MCM_CONFIG),
                     WITH_FIELD(SMUIO_MCM_CONFIG, PKG_TYPE, PACKAGE_OAM) |
                         WITH_FIELD(SMUIO_MCM_CONFIG, SOCKET_ID, gpu->hive_place));
}

/* Each I/O die has four node numbers: its own, and then those of its two XCCs (node_id_to_phys_map). */
static uint8_t xcc_node(unsigned xcc)
{
    return xcc / 2 * 4 + 1 + xcc % 2;
}

static void interrupt(const struct queue *queue, enum cause cause, uint32_t context)
{
    /* sdma_v4_4_2_seq_to_irq_id */
    static const uint8_t sdma_clients[MI300X_SDMA_PER_DIE] = {SOC15_IH_CLIENTID_SDMA0, SOC15_IH_CLIENTID_SDMA1,
                                                              SOC15_IH_CLIENTID_SDMA2, SOC15_IH_CLIENTID_SDMA3};
    struct interrupt entry = {SOC15_IH_CLIENTID_GRBM_CP,
                              GFX_9_0__SRCID__CP_EOP_INTERRUPT,
                              queue->ring_id,
                              xcc_node(queue->xcc),
                              *queue_vm(queue),
                              {context}};

    if (cause == CAUSE_SDMA_TRAP) {
        entry.client = sdma_clients[queue->sdma_engine % MI300X_SDMA_PER_DIE];
        entry.source = SDMA0_4_0__SRCID__SDMA_TRAP;
        entry.node = queue->sdma_engine / MI300X_SDMA_PER_DIE * 4;
    } else if (cause == CAUSE_BAD_PACKET) {
        entry.source = GFX_9_0__SRCID__CP_BAD_OPCODE_ERROR;
        entry.data[0] = ih_bad_packet_context(queue, context);
    }
    ih_raise(queue->gpu, entry);
}

static void report_fault(const struct queue *queue, uint64_t address, enum shader_access access)
{
    const struct interrupt entry = {SOC15_IH_CLIENTID_UTCL2, VMC_1_0__SRCID__VM_FAULT, .node = xcc_node(queue->xcc),
                                    .vm = *queue_vm(queue)};

    gfxhub_1_2_note_fault(queue->gpu, queue->xcc, entry.vm.vmid, access == SHADER_WRITE);
    ih_raise_fault(queue->gpu, entry, address, access);
}

/* The copy engines use their die's hub, and the command processors their XCC's. */
static struct vm vm_of(const struct queue *queue, unsigned vmid)
{
    struct gpu *gpu = queue->gpu;
    uint64_t pasids =
        block_base(gpu, OSSSYS_HWID, 0, 0) + (queue->kind == QUEUE_SDMA ? mmIH_VMID_0_LUT_MM : mmIH_VMID_0_LUT);
    uint64_t root = queue->kind == QUEUE_SDMA ? mmhub_1_8_root(gpu, queue->sdma_engine / MI300X_SDMA_PER_DIE, vmid)
                                              : gfxhub_1_2_root(gpu, queue->xcc, vmid);

    return (struct vm){root, vmid, *register_at(gpu, pasids + vmid)};
}

const struct chip mi300x = {
    .name = "mi300x",
    .device_id = 0x74a1,
    .class_code = 0x120000, /* a processing accelerator */
    .register_bytes = 4ULL * MI300X_XCCS * DIE_STRIDE,
    .doorbell_bytes = 8 * MIB,
    .layout = {GFX942, MI300X_XCCS, .engines = 4, .arrays_per_engine = 1, .compute_units = {{2}, {2}, {1}, {1}}},
    .blocks = blocks,
    .block_count = COUNT(blocks),
    .gc_info = &gc_info,
    .gc_info_bytes = sizeof(gc_info),
    .cleaner_firmware = 153, /* gfx_v9_4_3_sw_init */
    .write_firmware = write_firmware,
    .attach = attach,
    .reset = smu_13_0_6_reset,
    .smu_obey = smu_13_0_6_obey,
    .smu_answer = smu_13_0_6_answer,
    .add_memory_error = ras_add_error,
    .ras_invoke = ras_invoke,
    .interrupt = interrupt,
    .report_fault = report_fault,
    .vm_of = vm_of,
    .register_of = gc_9_4_3_register_of,
    .queue_packet = mec_queue_packet,
};

/* The security processor, which loads firmware. It checks no signature, and every command succeeds. */
#include <string.h>

#include "tests/emulator/blocks/blocks.h"
#include "tests/emulator/log.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/registers.h"

#include "mp/mp_13_0_2_offset.h"
#include "psp_gfx_if.h"

/* The mailbox's registers have only numbers. psp_v13_0.c shows what each is for. */
#define MAILBOX(number) REGISTER(gpu, MP0, 0, MP0_SMN_C2PMSG_##number)
#define BOOT_LOADER_STATUS MAILBOX(33)
#define BOOT_LOADER_COMMAND MAILBOX(35)
#define OS_VERSION MAILBOX(58)
#define RING_COMMAND MAILBOX(64)
#define RING_WRITE_POINTER MAILBOX(67)
#define RING_LOW MAILBOX(69)
#define RING_HIGH MAILBOX(70)
#define RING_BYTES MAILBOX(71)
#define HEARTBEAT MAILBOX(81)
#define RAS_ABILITIES MAILBOX(127)

#define LOAD_OS 0x20000 /* PSP_BL__LOAD_SOSDRV */
#define RAS_SESSION 1   /* XGMI's trusted application has 0 */

/* psp_v13_0_get_ras_capability */
#define RAS_OF_MEMORY (1U << 0)
#define RAS_OF_SDMA (1U << 1)
#define RAS_POISON_MODE (1U << 24)

static void boot(struct gpu *gpu, unsigned, uint32_t command)
{
    if (command == LOAD_OS)
        gpu->psp.heartbeat = 1;
}

static uint32_t read_heartbeat(struct gpu *gpu, unsigned)
{
    return gpu->psp.heartbeat ? gpu->psp.heartbeat++ : 0;
}

/* The ring is made or destroyed. */
static void restart_ring(struct gpu *gpu, unsigned, uint32_t)
{
    *register_at(gpu, RING_WRITE_POINTER) = gpu->psp.next_frame = 0;
}

/* Each word of an emulated firmware image is its version. */
static void load_firmware(struct gpu *gpu, const struct psp_gfx_cmd_load_ip_fw *load)
{
    if (load->fw_type == GFX_FW_TYPE_CP_MEC || load->fw_type == GFX_FW_TYPE_RS64_MEC)
        kernel_read(gpu, join(load->fw_phy_addr_lo, load->fw_phy_addr_hi), &gpu->mec_loaded, sizeof(gpu->mec_loaded));
}

/* The driver asks at every start, also for the mode that is in force. */
static void partition(struct gpu *gpu, unsigned count)
{
    if (gpu->partition_xccs * count == gpu->chip->layout.xccs)
        return;
    gpu->partition_xccs = gpu->chip->layout.xccs / count;
    memset(gpu->partitions, 0, sizeof(gpu->partitions));
    log_gpu(gpu, "partition count=%u", count);
}

/* The firmware has two trusted applications, for XGMI and for RAS. Returns the session. */
static uint32_t load_application(struct gpu *gpu, const struct psp_gfx_cmd_load_ta *load)
{
    uint64_t buffer = join(load->cmd_buf_phy_addr_lo, load->cmd_buf_phy_addr_hi);
    uint32_t version;

    kernel_read(gpu, join(load->app_phy_addr_lo, load->app_phy_addr_hi), &version, sizeof(version));
    *(version == RAS_TA_VERSION ? &gpu->psp.ras_buffer : &gpu->psp.xgmi_buffer) = buffer;
    return version == RAS_TA_VERSION ? RAS_SESSION : 0;
}

static void run_command(struct gpu *gpu, struct psp_gfx_cmd_resp *command)
{
    const union psp_gfx_commands *body = &command->cmd;

    if (command->cmd_id == GFX_CMD_ID_LOAD_IP_FW)
        load_firmware(gpu, &body->cmd_load_ip_fw);
    if (command->cmd_id == GFX_CMD_ID_LOAD_TA)
        command->resp.session_id = load_application(gpu, &body->cmd_load_ta);
    if (command->cmd_id == GFX_CMD_ID_INVOKE_CMD && body->cmd_invoke_cmd.session_id == RAS_SESSION)
        gpu->chip->ras_invoke(gpu);
    else if (command->cmd_id == GFX_CMD_ID_INVOKE_CMD)
        xgmi_invoke(gpu);
    if (command->cmd_id == GFX_CMD_ID_SRIOV_SPATIAL_PART)
        partition(gpu, body->cmd_spatial_part.mode);
}

/* The pointers count words. */
static void run_ring(struct gpu *gpu, unsigned, uint32_t write)
{
    uint32_t words = *register_at(gpu, RING_BYTES) / 4;

    while (words && gpu->psp.next_frame != write % words) {
        struct psp_gfx_rb_frame frame;
        struct psp_gfx_cmd_resp command;

        kernel_read(gpu, register_pair(gpu, RING_LOW, RING_HIGH) + 4ULL * gpu->psp.next_frame, &frame, sizeof(frame));
        kernel_read(gpu, join(frame.cmd_buf_addr_lo, frame.cmd_buf_addr_hi), &command, sizeof(command));
        run_command(gpu, &command);
        kernel_write(gpu, join(frame.cmd_buf_addr_lo, frame.cmd_buf_addr_hi), &command, sizeof(command));
        kernel_write(gpu, join(frame.fence_addr_lo, frame.fence_addr_hi), &frame.fence_value,
                     sizeof(frame.fence_value));
        gpu->psp.next_frame = (gpu->psp.next_frame + sizeof(frame) / 4) % words;
    }
}

void psp_attach(struct gpu *gpu)
{
    register_constant(gpu, BOOT_LOADER_STATUS, GFX_FLAG_RESPONSE);
    register_constant(gpu, BOOT_LOADER_COMMAND, GFX_FLAG_RESPONSE);
    register_constant(gpu, RING_COMMAND, GFX_FLAG_RESPONSE);
    register_default(gpu, OS_VERSION, PSP_OS_VERSION);
    /* With no ability at all, a reset oopses in amdgpu_mca_reset. */
    register_default(gpu, RAS_ABILITIES, RAS_OF_SDMA | (gpu->has_ras ? RAS_OF_MEMORY | RAS_POISON_MODE : 0));
    on_write(gpu, BOOT_LOADER_COMMAND, boot, 0);
    on_write(gpu, RING_COMMAND, restart_ring, 0);
    on_write(gpu, RING_WRITE_POINTER, run_ring, 0);
    on_read(gpu, HEARTBEAT, read_heartbeat, 0);
}

/* The opcodes on gfx10 and gfx12 of what the scrub shader uses, by the names and in the form of the .def files. */
#include <string.h>

#include "arithmetic.h"

static const struct {
    const char *name;
    uint16_t gfx10, gfx12;
} others[] = {
    {"s_add_u32", 0x000, 0x000},
    {"s_sub_u32", 0x001, 0x001},
    {"s_add_i32", 0x002, 0x002},
    {"s_addc_u32", 0x004, 0x004},
    {"s_cselect_b32", 0x00a, 0x030},
    {"s_and_b32", 0x00e, 0x016},
    {"s_or_b32", 0x010, 0x018},
    {"s_xor_b32", 0x012, 0x01a},
    {"s_and_not1_b32", 0x014, 0x022},
    {"s_lshl_b32", 0x01e, 0x008},
    {"s_bfe_u32", 0x027, 0x026},
    {"s_mul_i32", 0x026, 0x02c},
    {"s_addk_i32", 0x10f, 0x10f},
    {"s_getreg_b32", 0x112, 0x111},
    {"s_setreg_imm32_b32", 0x115, 0x113},
    {"s_cmp_eq_u32", 0x306, 0x306},
    {"s_cmp_lg_u32", 0x307, 0x307},
    {"s_cmp_ge_u32", 0x309, 0x309},
    {"s_cmp_lt_u32", 0x30a, 0x30a},
    {"s_mov_b32", 0x203, 0x200},
    {"s_bcnt1_i32_b32", 0x20f, 0x218},
    {"s_and_saveexec_b32", 0x23c, 0x220},
    {"s_mov_b64", 0x204, 0x201},
    {"s_sendmsg_rtn_b32", NONE, 0x24c},
    {"s_barrier_signal", NONE, 0x24e},
    {"s_endpgm", 0x401, 0x430},
    {"s_barrier", 0x40a, NONE},
    {"s_barrier_wait", NONE, 0x414},
    {"s_sleep", 0x40e, 0x403},
    {"s_branch", 0x402, 0x420},
    {"s_cbranch_scc0", 0x404, 0x421},
    {"s_cbranch_scc1", 0x405, 0x422},
    {"s_cbranch_vccz", 0x406, 0x423},
    {"s_cbranch_vccnz", 0x407, 0x424},
    {"s_cbranch_execz", 0x408, 0x425},
    {"s_nop", 0x400, 0x400},
    {"s_waitcnt", 0x40c, NONE},
    {"s_waitcnt_depctr", 0x423, 0x408},
    {"s_wait_loadcnt", NONE, 0x440},
    {"s_wait_storecnt", NONE, 0x441},
    {"s_wait_dscnt", NONE, 0x446},
    {"s_wait_kmcnt", NONE, 0x447},
    {"s_wait_xcnt", NONE, 0x445},
    {"s_delay_alu", NONE, 0x407},
    {"s_clause", 0x421, 0x405},
    {"s_set_inst_prefetch_distance", 0x420, NONE},
    {"s_waitcnt_vscnt", 0x117, NONE},
    {"v_nop", 0x180, 0x180},
    {"v_mov_b32", 0x181, 0x181},
    {"v_mov_b64", NONE, 0x19d},
    {"v_add_nc_u32", 0x125, 0x125},
    {"v_and_b32", 0x11b, 0x11b},
    {"v_lshlrev_b32", 0x11a, 0x118},
    {"v_add_nc_u64", NONE, 0x128},
    {"v_add_co_u32", 0x30f, 0x300},
    {"v_add_co_ci_u32", 0x128, 0x120},
    {"v_lshl_add_u32", 0x346, 0x246},
    {"v_lshl_or_b32", 0x36f, 0x256},
    {"v_bitop3_b32", NONE, 0x234},
    {"v_cmp_eq_U32", 0x0c2, 0x04a},
    {"v_cmp_lg_U32", 0x0c5, 0x04d},
    {"s_load_b32", 0x000, 0x000},
    {"s_load_b64", 0x001, 0x001},
    {"global_wb", NONE, 0x22c},
    {"global_load_b32", 0x20c, 0x214},
    {"global_store_b32", 0x21c, 0x21a},
    {"global_store_b64", 0x21d, 0x21b},
    {"global_store_b96", 0x21f, 0x21c},
    {"global_store_b128", 0x21e, 0x21d},
    {"ds_load_b128", 0x1ff, 0x1ff},
    {"ds_store_b128", 0x1df, 0x1df},
};

unsigned opcode_in(enum generation generation, const char *name, const uint16_t main_opcodes[MAIN_ISAS])
{
    if (generation == GFX9 || generation == GFX11)
        return main_opcodes[generation == GFX9 ? GFX942 : GFX1100];
    for (size_t i = 0; i < COUNT(others); i++)
        if (strcmp(others[i].name, name) == 0)
            return generation == GFX10 ? others[i].gfx10 : others[i].gfx12;
    return NONE;
}

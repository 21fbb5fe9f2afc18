/* The loader, on what clang makes and on damaged copies of it. */
#include "common/base/scope.h"
#include "daemon/worker/code/builtin.h"
#include "daemon/worker/code/kernel.h"
#include "daemon/worker/code/object.h"
#include "daemon/worker/code/target.h"
#include "tests/support/kernels/kernels.h"
#include "tests/support/tree.h"

#include <elf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BASE UINT64_C(0x7f1200000000)

static const struct compute_shape mi300x = {
    .gfx_target_version = 90402, .target = "gfx942", .lds_size = 65536, .sram_ecc = true};
static const struct compute_shape navi31 = {.gfx_target_version = 110000, .target = "gfx1100", .lds_size = 65536};

static _Alignas(8) unsigned char file[1 << 16];
static Elf64_Ehdr *const header = (Elf64_Ehdr *)file;
static size_t size;
static struct code_object code;
static struct aql_kernel kernel;
static struct error error;

static int fresh(void **state)
{
    (void)state;
    code_object_close(&code);
    size = kernels_gfx942_size;
    assert_true(size <= sizeof(file));
    memcpy(file, kernels_gfx942, size);
    return 0;
}

static int open_file(const struct compute_shape *shape)
{
    code_object_close(&code);
    return code_object_open(&code, file, size, shape, &error);
}

/* Leaves a fresh copy. */
static void refused(const char *words)
{
    assert_int_equal(open_file(&mi300x), -ENOEXEC);
    assert_contains(error.text, words);
    fresh(NULL);
}

static void kernel_refused(const char *name, int r, const char *words)
{
    assert_int_equal(open_file(&mi300x), 0);
    assert_int_equal(code_object_kernel(&code, BASE, name, &kernel, &error), r);
    assert_contains(error.text, name);
    assert_contains(error.text, words);
    fresh(NULL);
}

static Elf64_Phdr *segment(size_t index)
{
    return (Elf64_Phdr *)(file + header->e_phoff) + index;
}

static Elf64_Shdr *section(uint32_t type)
{
    Elf64_Shdr *found = (Elf64_Shdr *)(file + header->e_shoff);

    while (found->sh_type != type)
        found++;
    return found;
}

static Elf64_Rela *relocation(void)
{
    return (Elf64_Rela *)(file + section(SHT_RELA)->sh_offset);
}

static Elf64_Sym *symbol(const char *name)
{
    const char *names = (char *)file + section(SHT_STRTAB)->sh_offset;
    Elf64_Sym *found = (Elf64_Sym *)(file + section(SHT_DYNSYM)->sh_offset);

    while (strcmp(names + found->st_name, name) != 0)
        found++;
    return found;
}

/* The first segment, which holds the descriptors, lies at its own address in the file. */
static uint32_t *descriptor(const char *name)
{
    return (uint32_t *)(file + symbol(name)->st_value);
}

static unsigned char *value_after(const char *key)
{
    unsigned char *found = memmem(file, size, key, strlen(key));

    assert_non_null(found);
    return found + strlen(key);
}

static uint64_t relocated_word(void)
{
    uint64_t word;

    assert_int_equal(open_file(&mi300x), 0);
    char *image = calloc(1, code.image_size);
    assert_int_equal(code_object_place(&code, image, BASE, &error), 0);
    memcpy(&word, image + relocation()->r_offset, sizeof(word));
    free(image);
    return word;
}

static void kernels_are_described(void **state)
{
    (void)state;
    assert_int_equal(open_file(&mi300x), 0);
    assert_int_equal(code_object_kernel(&code, BASE, "store", &kernel, &error), 0);
    assert_int_equal(kernel.descriptor_address, BASE + symbol("store.kd")->st_value);
    assert_int_equal(kernel.own_size, 12);
    assert_int_equal(kernel.padded_size, 16);
    assert_int_equal(kernel.hidden[AQL_GROUP_SIZE], AQL_ABSENT);

    assert_int_equal(code_object_kernel(&code, BASE, "show_hidden", &kernel, &error), 0);
    assert_int_equal(kernel.all_size, 8 + 256);
    assert_int_equal(kernel.hidden[AQL_BLOCK_COUNT + 1], 8 + 4);
    assert_int_equal(kernel.hidden[AQL_REMAINDER + 2], 8 + 22);
    assert_int_equal(kernel.hidden[AQL_DIMENSIONS], 8 + 64);
}

static void version_4_and_hidden_symbols_load(void **state)
{
    (void)state;
    assert_int_equal(code_object_open(&code, kernels_version_4, kernels_version_4_size, &mi300x, &error), 0);
    assert_int_equal(code_object_kernel(&code, BASE, "store", &kernel, &error), 0);
    code_object_close(&code);
    assert_int_equal(code_object_open(&code, example_gfx1100, example_gfx1100_size, &navi31, &error), 0);
    assert_int_equal(code_object_kernel(&code, BASE, "add", &kernel, &error), 0);
    assert_int_equal(kernel.own_size, 24);
}

static void every_built_shader_loads_on_its_target(void **state)
{
    struct compute_shape shape = {.lds_size = 65536};

    (void)state;
    for (const struct shader *shader = shader_table; shader->name; shader++) {
        TEXT_FORMAT(shape.target, "%s", shader->target);
        if (shader_open(&code, shader->name, &shape, &error) < 0)
            fail_msg("%s for %s: %s", shader->name, shader->target, error.text);
        code_object_close(&code);
    }
    TEXT_FORMAT(shape.target, "gfx1399");
    assert_int_equal(shader_open(&code, "vector_add", &shape, &error), -ENOPKG);
    assert_contains(error.text, "no vector_add shader for gfx1399");
}

static void generic_code_runs_only_on_its_family(void **state)
{
    static const uint32_t cases[][3] = {
        {0x51, 90002, true},   {0x51, 90012, true},  {0x51, 90008, false},  {0x51, 90010, false}, {0x52, 100103, true},
        {0x52, 100300, false}, {0x54, 110504, true}, {0x54, 110700, false}, {0x62, 110701, true}, {0x59, 120500, false},
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct compute_shape shape = {.gfx_target_version = cases[i][1]};

        assert_int_equal(code_target_check(cases[i][0], &shape, &error), cases[i][2] ? 0 : -ENOEXEC);
    }
}

static void relocations_are_applied(void **state)
{
    uint64_t index = (uint64_t)(symbol("store.kd") - symbol(""));
    uint64_t address = BASE + symbol("store.kd")->st_value + 5;

    (void)state;
    assert_int_equal(relocated_word(), BASE + (uint64_t)relocation()->r_addend);
    relocation()->r_addend = 5;
    relocation()->r_info = ELF64_R_INFO(index, 3);
    assert_int_equal(relocated_word(), address);
    relocation()->r_info = ELF64_R_INFO(index, 1);
    assert_int_equal(relocated_word(), address & UINT32_MAX);
    relocation()->r_info = ELF64_R_INFO(index, 2);
    assert_int_equal(relocated_word(), address >> 32);
    symbol("store.kd")->st_shndx = SHN_UNDEF;
    refused("uses \"store.kd\" and does not define it");
}

static void code_for_another_gpu_is_refused(void **state)
{
    (void)state;
    assert_int_equal(open_file(&navi31), -ENOEXEC);
    assert_contains(error.text, "is for gfx942, and the GPU is a gfx1100");
    header->e_flags = 0x54;
    assert_int_equal(open_file(&navi31), 0);
    refused("is for gfx11-generic");
    header->e_flags |= 0x300;
    refused("XNACK");
    header->e_flags = 0x94c;
    refused("drop its :sramecc-");
    header->e_flags = 0xe4c;
    assert_int_equal(open_file(&mi300x), 0);
}

static void damaged_files_are_refused(void **state)
{
    (void)state;
    memcpy(file, "__CLANG_OFFLOAD_BUNDLE__", 25);
    refused("bundle");
    header->e_machine = EM_X86_64;
    refused("not a code object");
    header->e_type = ET_REL;
    refused("not linked");
    header->e_ident[EI_ABIVERSION] = 1;
    refused("version 3");
    segment(2)->p_offset = UINT64_MAX - 8;
    refused("outside the file");
    segment(2)->p_vaddr = 0;
    refused("overlap");
    segment(2)->p_memsz = UINT64_MAX;
    refused("more than 256 MiB");
    relocation()->r_offset = UINT64_MAX - 3;
    refused("outside its segments");
    relocation()->r_info = ELF64_R_INFO(9999, 3);
    refused("names no symbol");
    relocation()->r_info = 7;
    refused("type 7");
    section(SHT_STRTAB)->sh_flags |= SHF_COMPRESSED;
    refused("compressed");
    memcpy(value_after("amdhsa.kernels"), "\xdd\xff\xff\xff\xff", 6);
    refused("metadata cannot be read");
}

static void kernels_are_refused_by_name(void **state)
{
    (void)state;
    kernel_refused("absent", -ENOENT, "only \"store\", \"follow_pointer\", \"show_hidden\" and 3 more");
    kernel_refused("needs_hostcall", -EOPNOTSUPP, "hidden_hostcall_buffer");
    descriptor("store.kd")[0] = 65537;
    kernel_refused("store", -EOPNOTSUPP, "65537 bytes of LDS");
    descriptor("store.kd")[4] += 4;
    kernel_refused("store", -ENOEXEC, "does not start in its code");
    symbol("store.kd")->st_value = UINT64_MAX - 63;
    kernel_refused("store", -ENOEXEC, "misplaced");
    *value_after(".kernarg_segment_size") = 11;
    kernel_refused("store", -ENOEXEC, "outside the kernel's arguments");
}

/* Returns whether it loaded. The sanitizers watch for the rest. */
static bool use_whatever_loads(void)
{
    static const char *const names[] = {"store", "show_hidden", "absent"};
    int r = open_file(&mi300x);

    if (r < 0) {
        assert_int_equal(r, -ENOEXEC);
        return false;
    }
    char *image = code.image_size < 1 << 20 ? malloc(code.image_size) : NULL;
    if (image)
        assert_int_equal(code_object_place(&code, image, BASE, &error), 0);
    free(image);
    for (size_t i = 0; i < 3; i++)
        if (code_object_kernel(&code, BASE, names[i], &kernel, &error) == 0)
            assert_true(aql_kernel_is_sound(&kernel) && kernel.descriptor_address - BASE + 64 <= code.image_size);
    return true;
}

static void no_cut_or_changed_byte_does_harm(void **state)
{
    size_t whole = size;
    size_t loaded = 0;

    (void)state;
    for (size = 0; size < header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr); size++)
        assert_false(use_whatever_loads());
    size = whole;
    for (size_t i = 0; i < size; i++) {
        file[i] ^= i % 3 == 0 ? 0xff : 1 << i % 8;
        loaded += use_whatever_loads();
        file[i] = kernels_gfx942[i];
    }
    assert_in_range(loaded, 1, size - 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(kernels_are_described, fresh),
        cmocka_unit_test_setup(version_4_and_hidden_symbols_load, fresh),
        cmocka_unit_test_setup(every_built_shader_loads_on_its_target, fresh),
        cmocka_unit_test(generic_code_runs_only_on_its_family),
        cmocka_unit_test_setup(relocations_are_applied, fresh),
        cmocka_unit_test_setup(code_for_another_gpu_is_refused, fresh),
        cmocka_unit_test_setup(damaged_files_are_refused, fresh),
        cmocka_unit_test_setup(kernels_are_refused_by_name, fresh),
        cmocka_unit_test_setup(no_cut_or_changed_byte_does_harm, fresh),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

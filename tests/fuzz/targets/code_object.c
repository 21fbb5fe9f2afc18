/* The input is a code object, which is loaded for two GPUs and asked for its symbols and the test kernels. */
#include "common/base/scope.h"
#include "daemon/worker/code/kernel.h"
#include "daemon/worker/code/object.h"
#include "daemon/worker/code/symbols.h"
#include "tests/fuzz/fuzz.h"

#define BASE UINT64_C(0x7f1200000000)

enum {
    IMAGE_SIZE_MAX = 1 << 20 /* larger ones only take longer */
};

static const struct compute_shape shapes[] = {
    {.gfx_target_version = 90402, .target = "gfx942", .lds_size = 65536, .sram_ecc = true},
    {.gfx_target_version = 110000, .target = "gfx1100", .lds_size = 65536},
};
static const char *const names[] = {"add", "store", "show_hidden", "needs_scratch", "needs_hostcall", "call"};

static void use(const struct code_object *code)
{
    AUTO_FREE void *image = code->image_size <= IMAGE_SIZE_MAX ? calloc(1, code->image_size) : NULL;
    struct aql_kernel kernel;
    struct code_symbol symbol;
    struct error error;

    for (uint32_t cursor = 0; code_next_symbol(code, &cursor, 100, &symbol);)
        CHECK(symbol.name[symbol.name_size - 1] && symbol.offset + symbol.size <= code->image_size);
    if (image)
        code_object_place(code, image, BASE, &error);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (code_object_kernel(code, BASE, names[i], &kernel, &error) == 0)
            CHECK(aql_kernel_is_sound(&kernel) && kernel.descriptor_address - BASE < code->image_size);
}

void fuzz_start(void)
{
}

void fuzz_one(struct input input)
{
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct code_object code;
        struct error error = {""};
        if (code_object_open(&code, input.bytes, input.size, &shapes[i], &error) < 0) {
            CHECK(error.text[0]);
            continue;
        }
        use(&code);
        code_object_close(&code);
    }
}

#include "daemon/worker/code/kernel.h"

#include "common/base/scope.h"
#include "daemon/worker/code/metadata.h"

#include <gelf.h>
#include <string.h>

enum {
    DESCRIPTOR_ALIGNMENT = 64,
    ENTRY_ALIGNMENT = 256,
    PROPERTY_WAVE_32 = 1 << 10,
    PROPERTY_DYNAMIC_STACK = 1 << 11,
    SHOWN_NAME_MAX = 100,
    SHOWN_NAMES_MAX = 3,
};

struct descriptor {
    uint32_t lds_size, scratch_size, arguments_size, unused_1;
    uint64_t entry_offset;
    uint32_t unused_2[5], resources[3];
    uint16_t properties, unused_3[3];
};

_Static_assert(sizeof(struct descriptor) == 64, "the layout is the firmware's");

static const char *const filled[AQL_HIDDEN_COUNT] = {
    [AQL_BLOCK_COUNT] = "hidden_block_count_x",     [AQL_BLOCK_COUNT + 1] = "hidden_block_count_y",
    [AQL_BLOCK_COUNT + 2] = "hidden_block_count_z", [AQL_GROUP_SIZE] = "hidden_group_size_x",
    [AQL_GROUP_SIZE + 1] = "hidden_group_size_y",   [AQL_GROUP_SIZE + 2] = "hidden_group_size_z",
    [AQL_REMAINDER] = "hidden_remainder_x",         [AQL_REMAINDER + 1] = "hidden_remainder_y",
    [AQL_REMAINDER + 2] = "hidden_remainder_z",     [AQL_DIMENSIONS] = "hidden_grid_dims",
    [AQL_DYNAMIC_LDS] = "hidden_dynamic_lds_size",  [AQL_SCRATCH_APERTURE] = "hidden_private_base",
    [AQL_LDS_APERTURE] = "hidden_shared_base",      [AQL_QUEUE] = "hidden_queue_ptr",
};

/* Compilers list the last three for kernels that never use them, and HIP too leaves them zero. */
static const char *const left_zero[] = {
    "hidden_none",          "hidden_global_offset_x",   "hidden_global_offset_y",    "hidden_global_offset_z",
    "hidden_default_queue", "hidden_completion_action", "hidden_multigrid_sync_arg",
};

/* A runtime's services, and the function of AMD's device library that uses each. */
static const struct {
    const char *argument, *function;
} services[] = {{"hidden_hostcall_buffer", "__ockl_hostcall_internal"}, {"hidden_heap_v1", "__ockl_dm_alloc"}};

static int shown_length(struct metadata text)
{
    return text.size < SHOWN_NAME_MAX ? (int)text.size : SHOWN_NAME_MAX;
}

static int find_entry(const struct code_object *code, const char *name, struct metadata *entry, struct error *error)
{
    struct metadata all = {code->metadata, code->metadata_size};
    struct metadata_list kernels = metadata_list(metadata_field(all, "amdhsa.kernels"));
    size_t count = 0;

    (void)error_set(error, 0, "the code object has no such kernel, %s", kernels.left > 0 ? "only" : "nor any other");
    for (; metadata_next(&kernels, entry); count++) {
        struct metadata field = metadata_field(*entry, ".name");
        struct metadata text = metadata_text(field);

        if (metadata_text_is(field, name))
            return 0;
        if (count < SHOWN_NAMES_MAX)
            TEXT_APPEND(error->text, "%s \"%.*s\"", count > 0 ? "," : "", shown_length(text), text.bytes);
    }
    if (count > SHOWN_NAMES_MAX)
        TEXT_APPEND(error->text, " and %zu more", count - SHOWN_NAMES_MAX);
    return -ENOENT;
}

static bool find_in_table(Elf *elf, Elf_Scn *table, size_t strings, struct metadata name, uint64_t *address)
{
    Elf_Data *symbols = elf_getdata(table, NULL);
    GElf_Sym symbol;

    for (int i = 0; gelf_getsym(symbols, i, &symbol); i++) {
        const char *text = symbol.st_shndx != SHN_UNDEF ? elf_strptr(elf, strings, symbol.st_name) : NULL;

        if (text && strnlen(text, name.size + 1) == name.size && memcmp(text, name.bytes, name.size) == 0) {
            *address = symbol.st_value;
            return true;
        }
    }
    return false;
}

/* A kernel in C has hidden visibility, and so is only in the full table. A file has at most one table of each kind. */
static bool find_symbol(Elf *elf, uint32_t table_type, struct metadata name, uint64_t *address)
{
    GElf_Shdr header;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == table_type)
            return find_in_table(elf, section, header.sh_link, name, address);
    return false;
}

static int read_descriptor(const struct code_object *code, struct metadata entry, uint64_t *address,
                           struct descriptor *descriptor, struct error *error)
{
    struct metadata symbol = metadata_text(metadata_field(entry, ".symbol"));

    if (!find_symbol(code->elf, SHT_DYNSYM, symbol, address) && !find_symbol(code->elf, SHT_SYMTAB, symbol, address))
        return code_damaged(error, "the kernel's descriptor has no symbol; was it stripped?");
    const struct code_segment *segment = code_segment_at(code, *address, sizeof(*descriptor));
    if (!segment || *address % DESCRIPTOR_ALIGNMENT != 0)
        return code_damaged(error, "the kernel's descriptor is misplaced");
    memcpy(descriptor, segment->bytes + (*address - segment->address), sizeof(*descriptor));

    uint64_t start = *address + descriptor->entry_offset;
    segment = code_segment_at(code, start, sizeof(uint32_t));
    if (!segment || !segment->executable || start % ENTRY_ALIGNMENT != 0)
        return code_damaged(error, "the kernel does not start in its code");
    return 0;
}

static int add_hidden(struct aql_kernel *kernel, struct metadata kind, uint32_t offset, uint32_t size,
                      struct error *error)
{
    struct metadata text = metadata_text(kind);

    for (enum aql_hidden which = 0; which < AQL_HIDDEN_COUNT; which++) {
        if (!metadata_text_is(kind, filled[which]))
            continue;
        kernel->hidden[which] = offset;
        return size == aql_hidden_size(which) ? 0 : code_damaged(error, "a hidden argument has the wrong size");
    }
    for (size_t i = 0; i < COUNT_OF(left_zero); i++)
        if (metadata_text_is(kind, left_zero[i]))
            return 0;
    return error_set(error, -EOPNOTSUPP,
                     "it needs %.*s from a runtime, as printf, assert and malloc do; drop those, or use a native lease",
                     shown_length(text), text.bytes);
}

static int add_argument(struct aql_kernel *kernel, struct metadata argument, struct error *error)
{
    static const char hidden[] = "hidden_";
    struct metadata kind = metadata_field(argument, ".value_kind");
    struct metadata text = metadata_text(kind);
    uint32_t offset;
    uint32_t size;

    if (!metadata_number(metadata_field(argument, ".offset"), &offset) ||
        !metadata_number(metadata_field(argument, ".size"), &size) || (uint64_t)offset + size > kernel->all_size)
        return code_damaged(error, "an argument lies outside the kernel's arguments");
    if (text.size >= strlen(hidden) && memcmp(text.bytes, hidden, strlen(hidden)) == 0)
        return add_hidden(kernel, kind, offset, size, error);
    if (offset + size > kernel->own_size)
        kernel->own_size = offset + size;
    return 0;
}

static bool lists_argument(struct metadata entry, const char *kind)
{
    struct metadata_list arguments = metadata_list(metadata_field(entry, ".args"));

    for (struct metadata argument; metadata_next(&arguments, &argument);)
        if (metadata_text_is(metadata_field(argument, ".value_kind"), kind))
            return true;
    return false;
}

/* Without optimisation, or with a call through a pointer, the compiler lists every hidden argument, even the one for
 * launches that span GPUs. The code then tells whether a service is used. If that misleads, the kernel faults at 0. */
static bool is_unused_service(const struct code_object *code, struct metadata argument, bool lists_all)
{
    uint64_t address;

    for (size_t i = 0; lists_all && i < COUNT_OF(services); i++)
        if (metadata_text_is(metadata_field(argument, ".value_kind"), services[i].argument))
            return !find_symbol(code->elf, SHT_SYMTAB,
                                (struct metadata){services[i].function, strlen(services[i].function)}, &address);
    return false;
}

static int read_arguments(const struct code_object *code, struct aql_kernel *kernel, struct metadata entry,
                          struct error *error)
{
    struct metadata_list arguments = metadata_list(metadata_field(entry, ".args"));
    bool lists_all = lists_argument(entry, "hidden_multigrid_sync_arg");
    size_t unused = 0;
    uint32_t alignment = 0;
    int r = 0;

    if (!metadata_number(metadata_field(entry, ".kernarg_segment_size"), &kernel->all_size) ||
        !metadata_number(metadata_field(entry, ".kernarg_segment_align"), &alignment) || alignment == 0)
        return code_damaged(error, "the kernel's arguments have no size");
    if (kernel->all_size > AQL_CHUNK_SIZE || alignment > AQL_ARGUMENTS_ALIGNMENT)
        return error_set(error, -EOPNOTSUPP,
                         "its arguments take %u bytes aligned to %u, and the limits are %d and %d; pass a buffer",
                         kernel->all_size, alignment, AQL_CHUNK_SIZE, AQL_ARGUMENTS_ALIGNMENT);
    for (size_t i = 0; i < AQL_HIDDEN_COUNT; i++)
        kernel->hidden[i] = AQL_ABSENT;
    for (struct metadata argument; r == 0 && metadata_next(&arguments, &argument);)
        if (unused < COUNT_OF(services) && is_unused_service(code, argument, lists_all))
            unused++;
        else
            r = add_argument(kernel, argument, error);
    kernel->padded_size = (kernel->own_size + alignment - 1) / alignment * alignment;
    return r;
}

static void read_workgroup(struct aql_kernel *kernel, struct metadata entry)
{
    struct metadata_list required = metadata_list(metadata_field(entry, ".reqd_workgroup_size"));
    struct metadata size;
    uint32_t whole = 0;

    kernel->workgroup_max = AQL_WORKGROUP_MAX;
    (void)metadata_number(metadata_field(entry, ".max_flat_workgroup_size"), &kernel->workgroup_max);
    (void)metadata_number(metadata_field(entry, ".uniform_work_group_size"), &whole);
    kernel->whole_workgroups = whole != 0;
    for (size_t axis = 0; axis < 3 && metadata_next(&required, &size); axis++)
        (void)metadata_number(size, &kernel->required_workgroup[axis]);
}

static int read_needs(struct aql_kernel *kernel, const struct descriptor *descriptor, struct error *error)
{
    kernel->lds_size = descriptor->lds_size;
    kernel->scratch_size = descriptor->scratch_size;
    kernel->dynamic_stack = (descriptor->properties & PROPERTY_DYNAMIC_STACK) != 0;
    kernel->wave_size = descriptor->properties & PROPERTY_WAVE_32 ? 32 : 64;
    if (kernel->lds_size > kernel->lds_max)
        return error_set(error, -EOPNOTSUPP, "it needs %u bytes of LDS, and the GPU has %u", kernel->lds_size,
                         kernel->lds_max);
    return 0;
}

static int read_kernel(const struct code_object *code, const char *name, struct aql_kernel *kernel, struct error *error)
{
    struct descriptor descriptor = {0};
    struct metadata entry = {0};
    int r = find_entry(code, name, &entry, error);

    if (r == 0)
        r = read_descriptor(code, entry, &kernel->descriptor_address, &descriptor, error);
    if (r == 0)
        r = read_needs(kernel, &descriptor, error);
    if (r == 0)
        r = read_arguments(code, kernel, entry, error);
    if (r < 0)
        return r;
    read_workgroup(kernel, entry);
    return aql_kernel_is_sound(kernel) ? 0 : code_damaged(error, "the kernel's metadata contradicts itself");
}

int code_object_kernel(const struct code_object *code, uint64_t address, const char *name, struct aql_kernel *kernel,
                       struct error *error)
{
    *kernel = (struct aql_kernel){.lds_max = code->lds_max};
    int r = read_kernel(code, name, kernel, error);
    kernel->descriptor_address += address;
    return r < 0 ? error_set(error, r, "cannot use the kernel \"%.100s\": %s", name, error->text) : 0;
}

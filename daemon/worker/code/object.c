#include "daemon/worker/code/object.h"

#include "daemon/worker/code/metadata.h"
#include "daemon/worker/code/target.h"

#include <errno.h>
#include <gelf.h>
#include <stdlib.h>
#include <string.h>

enum {
    OSABI_HSA = 64,
    ABI_VERSION_4 = 2,
    ABI_VERSION_6 = 4,
    NOTE_METADATA = 32,
    HEADERS_MAX = 64,
    SECTION_RELR = 19, /* SHT_RELR, which glibc has only from 2.36 on */

    RELOCATE_NONE = 0,
    RELOCATE_LOW = 1,
    RELOCATE_HIGH = 2,
    RELOCATE_64 = 3,
    RELOCATE_RELATIVE = 13,
};

int code_damaged(struct error *error, const char *what)
{
    return error_set(error, -ENOEXEC, "the code object is damaged: %s", what);
}

static bool fits(uint64_t offset, uint64_t size, uint64_t limit)
{
    return offset <= limit && size <= limit - offset;
}

static bool begins_with(const struct code_object *code, const char *magic)
{
    return code->file_size >= strlen(magic) && memcmp(code->file, magic, strlen(magic)) == 0;
}

static int check_header(const struct code_object *code, const struct compute_shape *shape, struct error *error)
{
    GElf_Ehdr header;

    if (begins_with(code, "__CLANG_OFFLOAD_BUNDLE__") || begins_with(code, "CCOB"))
        return error_set(error, -ENOEXEC, "this is a bundle of code objects: take one out with clang-offload-bundler");
    if (!code->elf || !gelf_getehdr(code->elf, &header) || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_ident[EI_DATA] != ELFDATA2LSB || header.e_machine != EM_AMDGPU ||
        header.e_ident[EI_OSABI] != OSABI_HSA)
        return error_set(error, -ENOEXEC, "this is not a code object: compile with clang --target=amdgcn-amd-amdhsa");
    if (header.e_type != ET_DYN)
        return error_set(error, -ENOEXEC, "the code object is not linked: compile without -c, or run ld.lld -shared");
    if (header.e_ident[EI_ABIVERSION] < ABI_VERSION_4 || header.e_ident[EI_ABIVERSION] > ABI_VERSION_6)
        return error_set(error, -ENOEXEC,
                         "the code object has version %d: compile with -mcode-object-version=4, 5 or 6",
                         header.e_ident[EI_ABIVERSION] + 2);
    return code_target_check(header.e_flags, shape, error);
}

static int add_segment(struct code_object *code, const GElf_Phdr *header, struct error *error)
{
    if (header->p_filesz > header->p_memsz || header->p_vaddr < code->image_size ||
        code->segment_count == CODE_SEGMENTS_MAX)
        return code_damaged(error, "its segments overlap, are out of order or are too many");
    if (!fits(header->p_vaddr, header->p_memsz, CODE_SIZE_MAX))
        return error_set(error, -ENOEXEC,
                         "the code object takes more than %d MiB in memory: keep large data in buffers",
                         CODE_SIZE_MAX >> 20);
    code->segments[code->segment_count++] = (struct code_segment){
        .address = header->p_vaddr,
        .size = header->p_memsz,
        .bytes = code->file + header->p_offset,
        .bytes_size = header->p_filesz,
        .executable = (header->p_flags & PF_X) != 0,
    };
    code->image_size = header->p_vaddr + header->p_memsz;
    return 0;
}

static void find_metadata(struct code_object *code, const GElf_Phdr *header)
{
    static const char owner[] = "AMDGPU";
    Elf_Data *notes = elf_getdata_rawchunk(code->elf, (int64_t)header->p_offset, header->p_filesz, ELF_T_NHDR);
    GElf_Nhdr note;
    size_t name;
    size_t content;

    for (size_t next = 0; notes && (next = gelf_getnote(notes, next, &note, &name, &content)) > 0;) {
        const char *bytes = notes->d_buf;

        if (note.n_type == NOTE_METADATA && note.n_namesz == sizeof(owner) &&
            memcmp(bytes + name, owner, sizeof(owner)) == 0) {
            code->metadata = bytes + content;
            code->metadata_size = note.n_descsz;
        }
    }
}

static int read_segments(struct code_object *code, struct error *error)
{
    size_t count;
    int r = 0;

    if (elf_getphdrnum(code->elf, &count) != 0 || count > HEADERS_MAX)
        return code_damaged(error, "its program headers cannot be read");
    for (int i = 0; i < (int)count && r == 0; i++) {
        GElf_Phdr header;

        if (!gelf_getphdr(code->elf, i, &header) || !fits(header.p_offset, header.p_filesz, code->file_size))
            return code_damaged(error, "a segment lies outside the file");
        if (header.p_type == PT_LOAD)
            r = add_segment(code, &header, error);
        else if (header.p_type == PT_NOTE && !code->metadata && header.p_offset % 4 == 0) /* else libelf copies it */
            find_metadata(code, &header);
    }
    if (r == 0 && (code->image_size == 0 || !code->metadata))
        return code_damaged(error, "it has nothing to load, or no metadata note");
    return r;
}

const struct code_segment *code_segment_at(const struct code_object *code, uint64_t address, uint64_t size)
{
    for (const struct code_segment *segment = code->segments; segment < code->segments + code->segment_count; segment++)
        if (address >= segment->address && fits(address - segment->address, size, segment->bytes_size))
            return segment;
    return NULL;
}

struct placement {
    const struct code_object *code;
    char *image; /* NULL to check only */
    uint64_t address;
};

static int resolve(const struct placement *place, size_t table, uint64_t index, uint64_t *value, struct error *error)
{
    Elf *elf = place->code->elf;
    Elf_Scn *section = elf_getscn(elf, table);
    GElf_Shdr header;
    GElf_Sym symbol;

    if (!gelf_getshdr(section, &header) || header.sh_type != SHT_DYNSYM || index > INT32_MAX ||
        !gelf_getsym(elf_getdata(section, NULL), (int)index, &symbol))
        return code_damaged(error, "a relocation names no symbol");
    if (symbol.st_shndx != SHN_UNDEF) {
        *value = symbol.st_value + (symbol.st_shndx == SHN_ABS ? 0 : place->address);
        return 0;
    }
    *value = 0;
    if (GELF_ST_BIND(symbol.st_info) == STB_WEAK)
        return 0;
    const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
    return error_set(error, -ENOEXEC, "the code object uses \"%.100s\" and does not define it: link it in",
                     name ? name : "");
}

static int relocate(const struct placement *place, size_t symbols, const GElf_Rela *entry, struct error *error)
{
    uint32_t type = (uint32_t)GELF_R_TYPE(entry->r_info);
    size_t size = type == RELOCATE_LOW || type == RELOCATE_HIGH ? 4 : 8;
    uint64_t value = place->address;

    if (type == RELOCATE_NONE)
        return 0;
    if (type > RELOCATE_64 && type != RELOCATE_RELATIVE)
        return error_set(error, -ENOEXEC, "the code object has a relocation of type %u, which no loader resolves",
                         type);
    if (!fits(entry->r_offset, size, place->code->image_size))
        return code_damaged(error, "a relocation lies outside its segments");
    int r = type == RELOCATE_RELATIVE ? 0 : resolve(place, symbols, GELF_R_SYM(entry->r_info), &value, error);
    value = (value + (uint64_t)entry->r_addend) >> (type == RELOCATE_HIGH ? 32 : 0);
    if (r == 0 && place->image)
        memcpy(place->image + entry->r_offset, &value, size);
    return r;
}

/* lld writes one table of relocations for the loader. */
static int relocate_all(const struct placement *place, struct error *error)
{
    Elf_Data *entries = NULL;
    size_t symbols = 0;
    GElf_Shdr header;
    GElf_Rela entry;
    int r = 0;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(place->code->elf, section));) {
        if (!gelf_getshdr(section, &header))
            return code_damaged(error, "a section header cannot be read");
        /* libelf would inflate it, to a thousand times its size. */
        if (header.sh_type == SHT_STRTAB && (header.sh_flags & SHF_COMPRESSED))
            return code_damaged(error, "a table of names is compressed");
        if (!(header.sh_flags & SHF_ALLOC) ||
            (header.sh_type != SHT_RELA && header.sh_type != SHT_REL && header.sh_type != SECTION_RELR))
            continue;
        if (entries || header.sh_type != SHT_RELA || !(entries = elf_getdata(section, NULL)) ||
            entries->d_type != ELF_T_RELA)
            return code_damaged(error, "its relocations are not one table with addends");
        symbols = header.sh_link;
    }
    for (int i = 0; r == 0 && entries && gelf_getrela(entries, i, &entry); i++)
        r = relocate(place, symbols, &entry, error);
    return r;
}

/* libelf sets aside memory for each section as it opens a file, and casts tables where they lie. */
static bool has_plain_tables(const struct code_object *code)
{
    Elf64_Ehdr header;

    if (code->file_size < sizeof(header))
        return false;
    memcpy(&header, code->file, sizeof(header));
    return header.e_shnum > 0 && header.e_shoff % 8 == 0 && header.e_phoff % 8 == 0 &&
           fits(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr), code->file_size);
}

static int parse(struct code_object *code, const struct compute_shape *shape, struct error *error)
{
    if (begins_with(code, ELFMAG "\2\1")) {
        if (!has_plain_tables(code))
            return code_damaged(error, "it is cut short, or has no section headers");
        if (elf_version(EV_CURRENT) != EV_NONE)
            code->elf = elf_memory(code->file, code->file_size);
    }
    int r = check_header(code, shape, error);
    if (r == 0)
        r = read_segments(code, error);
    if (r == 0)
        r = relocate_all(&(struct placement){.code = code}, error);
    if (r == 0 && !code_metadata_is_whole(code->metadata, code->metadata_size))
        r = code_damaged(error, "its metadata cannot be read");
    return r;
}

int code_object_open(struct code_object *code, const void *bytes, size_t size, const struct compute_shape *shape,
                     struct error *error)
{
    *code = (struct code_object){.file_size = size, .lds_max = shape->lds_size};
    if (size == 0 || size > CODE_SIZE_MAX)
        return error_set(error, -ENOEXEC, "a code object has from 1 byte to %d MiB, not %zu bytes", CODE_SIZE_MAX >> 20,
                         size);
    code->file = malloc(size);
    if (!code->file)
        return error_set(error, -ENOMEM, "there is no memory for a code object of %zu bytes", size);
    memcpy(code->file, bytes, size);
    int r = parse(code, shape, error);
    if (r < 0)
        code_object_close(code);
    return r;
}

int code_object_place(const struct code_object *code, void *image, uint64_t address, struct error *error)
{
    struct placement place = {.code = code, .image = image, .address = address};

    for (size_t i = 0; i < code->segment_count; i++)
        memcpy(place.image + code->segments[i].address, code->segments[i].bytes, code->segments[i].bytes_size);
    return relocate_all(&place, error);
}

void code_object_close(struct code_object *code)
{
    elf_end(code->elf);
    free(code->file);
    *code = (struct code_object){0};
}

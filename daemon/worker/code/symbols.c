#include "daemon/worker/code/symbols.h"

#include <gelf.h>
#include <string.h>

#define DESCRIPTOR_SUFFIX ".kd"

/* What is written in C has hidden visibility, and so is only in the full table. A stripped file has only the other. */
static Elf_Scn *find_table(Elf *elf, size_t *strings)
{
    Elf_Scn *found = NULL;
    GElf_Shdr header;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM))
            continue;
        found = section;
        *strings = header.sh_link;
        if (header.sh_type == SHT_SYMTAB)
            break;
    }
    return found;
}

static bool is_data(const struct code_object *code, const GElf_Sym *entry)
{
    return GELF_ST_TYPE(entry->st_info) == STT_OBJECT && entry->st_shndx != SHN_UNDEF && entry->st_shndx != SHN_ABS &&
           entry->st_size > 0 && entry->st_value <= code->image_size &&
           entry->st_size <= code->image_size - entry->st_value;
}

bool code_next_symbol(const struct code_object *code, uint32_t *cursor, size_t name_max, struct code_symbol *symbol)
{
    const size_t suffix = strlen(DESCRIPTOR_SUFFIX);
    size_t strings = 0;
    Elf_Data *table = elf_getdata(find_table(code->elf, &strings), NULL);
    GElf_Sym entry;

    while (*cursor < INT32_MAX && gelf_getsym(table, (int)(*cursor)++, &entry)) {
        char *name = is_data(code, &entry) ? elf_strptr(code->elf, strings, entry.st_name) : NULL;
        size_t size = name ? strnlen(name, name_max + 1) : 0;

        if (size == 0 || size > name_max)
            continue;
        bool is_kernel = size > suffix && strcmp(name + size - suffix, DESCRIPTOR_SUFFIX) == 0;
        *symbol =
            (struct code_symbol){name, is_kernel ? size - suffix : size, is_kernel, entry.st_value, entry.st_size};
        return true;
    }
    return false;
}

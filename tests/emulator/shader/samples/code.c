#include "code.h"
#include "sample_stamp.h"

#include <elf.h>
#include <stdio.h>
#include <string.h>

#define EMBED(name)                                                                                                  \
    __asm__(".pushsection .rodata\n.balign 8\n.globl code_" #name "\ncode_" #name ": .incbin \"" DIRECTORY "/" #name \
            ".co\"\n.popsection")

EMBED(gfx942);
EMBED(gfx942_preload);
EMBED(gfx942_unoptimised);
EMBED(gfx1100);
EMBED(gfx1100_wave64);
EMBED(gfx1100_unoptimised);

void code_load(const uint8_t *object, uint8_t *image)
{
    const Elf64_Ehdr *header = (const void *)object;
    const Elf64_Phdr *segments = (const void *)(object + header->e_phoff);

    for (int i = 0; i < header->e_phnum; i++)
        if (segments[i].p_type == PT_LOAD)
            memcpy(image + segments[i].p_vaddr, object + segments[i].p_offset, segments[i].p_filesz);
}

uint64_t code_find(const uint8_t *object, const char *kernel)
{
    const Elf64_Ehdr *header = (const void *)object;
    const Elf64_Shdr *sections = (const void *)(object + header->e_shoff), *table = sections;
    char name[64];

    snprintf(name, sizeof(name), "%s.kd", kernel);
    while (table->sh_type != SHT_DYNSYM)
        table++;
    const Elf64_Sym *symbols = (const void *)(object + table->sh_offset);
    for (size_t i = 0; i < table->sh_size / sizeof(*symbols); i++)
        if (!strcmp((const char *)object + sections[table->sh_link].sh_offset + symbols[i].st_name, name))
            return symbols[i].st_value;
    return 0;
}

/* Parses and relocates a code object: the ELF file that clang and lld make for amdgcn-amd-amdhsa. Nothing in the file
 * is trusted, and nothing here touches a GPU. */
#pragma once

#include "daemon/worker/kfd/compute_shape.h"

enum {
    CODE_SIZE_MAX = 256 << 20, /* of a file, and of its image in memory */
    CODE_SEGMENTS_MAX = 16,
};

struct code_segment {
    uint64_t address, size;
    const char *bytes;
    uint64_t bytes_size; /* zeros follow */
    bool executable;
};

struct code_object {
    char *file;
    size_t file_size;
    struct Elf *elf;
    struct code_segment segments[CODE_SEGMENTS_MAX];
    size_t segment_count;
    uint64_t image_size;
    const char *metadata;
    size_t metadata_size;
    uint32_t lds_max;
};

/* Copies the bytes and then parses the copy. -ENOEXEC for a file that is damaged or made for another GPU. On failure
 * nothing is left to close. */
int code_object_open(struct code_object *code, const void *bytes, size_t size, const struct compute_shape *shape,
                     struct error *error);

/* Lays the code out in `image`, which is image_size zeroed bytes, relocated for the GPU address `address`. It never
 * reads `image`. */
int code_object_place(const struct code_object *code, void *image, uint64_t address, struct error *error);

/* Accepts a zeroed `code`. */
void code_object_close(struct code_object *code);

/* Returns -ENOEXEC. */
int code_damaged(struct error *error, const char *what);

/* The segment whose bytes in the file hold all of that range, or NULL. */
const struct code_segment *code_segment_at(const struct code_object *code, uint64_t address, uint64_t size);

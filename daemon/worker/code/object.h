/* A code object: the ELF file that clang and lld make for amdgcn-amd-amdhsa. Nothing in it is trusted, and nothing
 * here touches a GPU. */
#pragma once

#include "daemon/worker/kfd/compute_shape.h"
#include "proto/ring/aql.h"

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

/* Copies the bytes before it looks at them. -ENOEXEC for a file that is damaged or made for another GPU. On failure
 * nothing is left to close. */
int code_object_open(struct code_object *code, const void *bytes, size_t size, const struct compute_shape *shape,
                     struct error *error);

/* Writes into `image`, which is image_size zeroed bytes, what the GPU must find at `address`. It never reads `image`.
 */
int code_object_place(const struct code_object *code, void *image, uint64_t address, struct error *error);

/* For an image at `address`. -ENOENT for an unknown name, -EOPNOTSUPP for a kernel that needs what our queues lack. */
int code_object_kernel(const struct code_object *code, uint64_t address, const char *name, struct aql_kernel *kernel,
                       struct error *error);

/* Accepts a zeroed one. */
void code_object_close(struct code_object *code);

/* For the files that make up the loader. */

int code_damaged(struct error *error, const char *what);

/* The segment whose bytes in the file hold all of that range, or NULL. */
const struct code_segment *code_segment_at(const struct code_object *code, uint64_t address, uint64_t size);

/* Whether code with these ELF flags runs on the GPU. */
int code_target_check(uint32_t flags, const struct compute_shape *shape, struct error *error);

/* Memory as programs have it: many small buffers, their descriptors, and a file loaded into one. */
#include "tests/guest/programs/runtime/lease.h"
#include "tests/guest/programs/runtime/scenarios.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void many_buffers(void)
{
    enum {
        COUNT = 100000
    };
    static struct gpuvalet_buffer *buffers[COUNT];
    static const enum gpuvalet_memory kinds[] = {GPUVALET_VRAM, GPUVALET_GTT, GPUVALET_HOST};
    uint64_t before = in_use(GPUVALET_GTT);

    for (uint32_t i = 0; i < COUNT; i++) {
        buffers[i] = new_buffer(kinds[i % 3], 16);
        CHECK(gpuvalet_buffer_address(buffers[i]) % 256 == 0);
        if (i % 3 == 0 && i % 5000 != 0)
            continue;
        CHECK(first_word(buffers[i]) == 0);
        OK(gpuvalet_buffer_write(buffers[i], 0, &i, sizeof(i)));
    }
    for (uint32_t i = 0; i < COUNT; i++)
        CHECK((i % 3 == 0 && i % 5000 != 0) || first_word(buffers[i]) == i);
    uint64_t charged = in_use(GPUVALET_VRAM) + in_use(GPUVALET_GTT) - before;
    printf("charged %llu\n", (unsigned long long)charged);
    for (uint32_t i = 0; i < COUNT; i++)
        gpuvalet_buffer_free(buffers[i]);
    CHECK(in_use(GPUVALET_VRAM) == 0);
}

void exported(void)
{
    start_pooling();
    for (enum gpuvalet_memory memory = GPUVALET_VRAM; memory <= GPUVALET_HOST; memory++) {
        struct gpuvalet_buffer *secret = new_buffer(memory, 16), *buffer = new_buffer(memory, 16), *imported;
        uint32_t words[PAGE / 4];

        OK(gpuvalet_queue_fill(queue, secret, 0, 1, 16, NULL));
        OK(gpuvalet_queue_fill(queue, buffer, 0, 2, 16, NULL));
        OK(gpuvalet_buffer_import(lease, gpuvalet_buffer_fd(buffer), &imported));
        CHECK(gpuvalet_buffer_size(imported) == PAGE);
        OK(gpuvalet_buffer_read(imported, 0, words, PAGE));
        for (size_t i = 0; i < PAGE / 4; i++)
            CHECK(words[i] == (i < 4 ? 2 : 0));
        OK(gpuvalet_queue_fill(queue, buffer, 0, 3, 16, NULL));
        finish();
        CHECK(first_word(imported) == 3 && first_word(secret) == 1 && gpuvalet_buffer_address(secret) != 0);
        REFUSED(gpuvalet_buffer_fd(secret), EBUSY, "before gpuvalet_buffer_address()");
    }
}

/* More buffers than descriptors, none of them pooled. */
void without_descriptors(void)
{
    struct gpuvalet_buffer *vram = NULL, *gtt = NULL, *imported;
    uint32_t *words;

    limit_descriptors(FEW_DESCRIPTORS);
    for (int i = 0; i < FEW_DESCRIPTORS / 2 - 4; i++) {
        vram = new_buffer(GPUVALET_VRAM, 16);
        gtt = new_buffer(GPUVALET_GTT, 16);
    }
    for (int i = 0; i < FEW_DESCRIPTORS; i++)
        new_buffer(GPUVALET_GTT, MIB / 2);
    uint64_t address = gpuvalet_buffer_address(vram);
    int mapped = gpuvalet_buffer_map(vram, (void **)&words);
    OK(gpuvalet_buffer_import(lease, gpuvalet_buffer_fd(vram), &imported));
    OK(gpuvalet_queue_fill(queue, imported, 0, 6, 16, NULL));
    OK(gpuvalet_queue_copy(queue, gtt, 0, vram, 0, 16, NULL));
    finish();
    CHECK(gpuvalet_buffer_address(vram) == address && (mapped == -ENOTSUP || (mapped == 0 && words[0] == 6)));
    OK(gpuvalet_lease_release(lease));
    CHECK(first_word(gtt) == 6);
}

void loaded(void)
{
    enum {
        SIZE = 2 * MIB + 13
    };
    static unsigned char written[SIZE], got[SIZE];
    int file = memfd_create("weights", 0);

    for (size_t i = 0; i < SIZE; i++)
        written[i] = (unsigned char)(1 + i % 251);
    CHECK(write(file, written, SIZE) == SIZE);
    for (enum gpuvalet_memory memory = GPUVALET_VRAM; memory <= GPUVALET_HOST; memory++) {
        struct gpuvalet_buffer *buffer = new_buffer(memory, SIZE);

        OK(gpuvalet_buffer_load(buffer, 3, file, 5, SIZE - 5));
        OK(gpuvalet_buffer_read(buffer, 0, got, SIZE));
        CHECK(memcmp(got + 3, written + 5, SIZE - 5) == 0 && got[2] == 0 && got[SIZE - 2] == 0);
        REFUSED(gpuvalet_buffer_load(buffer, 0, file, 1, SIZE), ENODATA, "no byte at offset 2097165");
        REFUSED(gpuvalet_buffer_load(buffer, 1, file, 0, SIZE), EINVAL, "do not fit");
        REFUSED(gpuvalet_buffer_load(buffer, 0, -1, 0, SIZE), EBADF, "descriptor -1");
    }
    close(file);
}

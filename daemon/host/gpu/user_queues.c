#include "daemon/host/gpu/user_queues.h"

#include "common/base/scope.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    WORDS_PER_LINE = 8,

    /* pm4_mes_map_process and pm4_mes_map_queues. */
    MAP_PROCESS = 0xa1,
    MAP_QUEUES = 0xa2,
    PASID_WORD = 1,
    MAP_QUEUES_LOW_WORD = 5,
    MAP_QUEUES_HIGH_WORD = 6,
};

/* Which words of a descriptor have the write pointer's address. */
struct address_words {
    size_t low, high;
};

static const struct address_words compute_mqd = {141, 142}, v11_sdma_mqd = {27, 26}, v12_sdma_mqd = {24, 25};

static int add_queue(struct user_queues *queues, struct user_queue queue)
{
    if (queues->count == queues->capacity) {
        size_t capacity = queues->capacity ? 2 * queues->capacity : 64;
        struct user_queue *grown = reallocarray(queues->list, capacity, sizeof(*grown));
        if (!grown)
            return -ENOMEM;
        queues->list = grown;
        queues->capacity = capacity;
    }
    queues->list[queues->count++] = queue;
    return 0;
}

/* A line of seq_hex_dump is an offset, a colon and words. Gives 0 for any other line. */
static size_t read_words(const char *line, uint32_t words[WORDS_PER_LINE])
{
    size_t count = 0;
    char *end;

    (void)strtoul(line, &end, 16);
    if (end == line || *end != ':')
        return 0;
    for (const char *next = end + 1; count < WORDS_PER_LINE; next = end) {
        uint32_t word = (uint32_t)strtoul(next, &end, 16);
        if (end == next)
            break;
        words[count++] = word;
    }
    return count;
}

static bool number_after(const char *line, const char *label, int base, uint32_t *number)
{
    const char *found = strstr(line, label);

    if (found)
        *number = (uint32_t)strtoul(found + strlen(label), NULL, base);
    return found;
}

struct packet_reader {
    uint32_t opcode, size, index; /* in words */
    struct user_queue queue;
};

static int take_packet_word(struct packet_reader *reader, uint32_t word, struct user_queues *queues)
{
    if (reader->index == reader->size) {
        reader->opcode = word >> 8 & 0xff;
        reader->size = (word >> 16 & 0x3fff) + 2;
        reader->index = 0;
    }
    uint32_t index = reader->index++;
    if (reader->opcode == MAP_PROCESS && index == PASID_WORD)
        reader->queue.pasid = word & 0xffff;
    if (reader->opcode == MAP_QUEUES && index == MAP_QUEUES_LOW_WORD)
        reader->queue.write_pointer_address = word;
    if (reader->opcode != MAP_QUEUES || index != MAP_QUEUES_HIGH_WORD)
        return 0;
    reader->queue.write_pointer_address |= (uint64_t)word << 32;
    return add_queue(queues, reader->queue);
}

/* kfd_debugfs_rls_by_device heads each runlist with "Node 1, gpu_id 4a2f:". */
int user_queues_parse_runlists(FILE *file, uint32_t gpu_id, struct user_queues *queues)
{
    AUTO_FREE char *line = NULL;
    struct packet_reader reader = {0};
    size_t size = 0;
    int r = 0;

    while (r == 0 && getline(&line, &size, file) > 0) {
        uint32_t words[WORDS_PER_LINE];
        uint32_t id;

        if (number_after(line, ", gpu_id ", 16, &id))
            reader = (struct packet_reader){.queue.gpu_id = id};
        size_t count = reader.queue.gpu_id == gpu_id ? read_words(line, words) : 0;
        for (size_t i = 0; r == 0 && i < count; i++)
            r = take_packet_word(&reader, words[i], queues);
    }
    return r == 0 && ferror(file) ? -EIO : r;
}

/* "Process 412 PASID 0x8001:" heads a process, and "  Compute queue on device 4a2f" each of its descriptors. */
int user_queues_parse_descriptors(FILE *file, uint32_t gpu_id, uint32_t gc_version, struct user_queues *queues)
{
    const struct address_words *sdma_mqd = gc_version < 120000 ? &v11_sdma_mqd : &v12_sdma_mqd;
    const struct address_words *layout = NULL; /* NULL outside a descriptor that is wanted */
    AUTO_FREE char *line = NULL;
    struct user_queue queue = {0};
    size_t size = 0;
    size_t index = 0;
    int r = 0;

    while (r == 0 && getline(&line, &size, file) > 0) {
        uint32_t words[WORDS_PER_LINE];
        uint32_t pid;
        size_t count = read_words(line, words);

        if (count == 0) {
            layout = NULL;
            index = queue.write_pointer_address = 0;
            if (number_after(line, "Process ", 10, &pid))
                queue.pid = (pid_t)pid;
            else if (number_after(line, "Compute queue on device ", 16, &queue.gpu_id))
                layout = &compute_mqd;
            else if (number_after(line, "SDMA queue on device ", 16, &queue.gpu_id))
                layout = sdma_mqd;
        }
        for (size_t i = 0; r == 0 && layout && queue.gpu_id == gpu_id && i < count; i++, index++) {
            if (index == layout->low || index == layout->high)
                queue.write_pointer_address |= (uint64_t)words[i] << (index == layout->high ? 32 : 0);
            if (index == (layout->low > layout->high ? layout->low : layout->high))
                r = add_queue(queues, queue);
        }
    }
    return r == 0 && ferror(file) ? -EIO : r;
}

void user_queues_free(struct user_queues *queues)
{
    free(queues->list);
    *queues = (struct user_queues){0};
}

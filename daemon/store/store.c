#include "daemon/store/store.h"

#include "common/base/file.h"
#include "common/base/scope.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define HEADER_FORMAT "gpuvalet state %u %s"
enum {
    FORMAT_VERSION = 1
};

struct record {
    uint32_t checksum; /* of what follows, up to the payload's end */
    uint32_t size;
    uint8_t payload[STORE_PAYLOAD_MAX];
};

/* FNV-1a. */
uint32_t store_checksum(const uint8_t *payload, uint32_t size)
{
    uint32_t sum = (2166136261U ^ size) * 16777619U;

    for (uint32_t i = 0; i < size; i++)
        sum = (sum ^ payload[i]) * 16777619U;
    return sum;
}

static int write_record(const struct store *store, unsigned number, const void *payload, size_t size)
{
    struct record record = {.size = (uint32_t)size};

    if (size > sizeof(record.payload))
        return -EMSGSIZE;
    memcpy(record.payload, payload, size);
    record.checksum = store_checksum(record.payload, record.size);
    ssize_t written = pwrite(store->fd, &record, sizeof(record), (off_t)number * STORE_RECORD_SIZE);
    if (written < 0)
        return -errno;
    return written == sizeof(record) ? 0 : -ENOSPC;
}

size_t store_read(struct store *store, unsigned record, uint8_t payload[STORE_PAYLOAD_MAX])
{
    struct record found;

    if (pread(store->fd, &found, sizeof(found), (off_t)record * STORE_RECORD_SIZE) != sizeof(found) ||
        found.size > sizeof(found.payload) || found.checksum != store_checksum(found.payload, found.size)) {
        store->damaged = true;
        return 0;
    }
    memcpy(payload, found.payload, found.size);
    return found.size;
}

static int check_header(struct store *store, const char *directory, struct error *error)
{
    char header[STORE_PAYLOAD_MAX + 1] = "";
    char expected[80];
    ssize_t r = file_read(store->boot_id, sizeof(store->boot_id), "/proc/sys/kernel/random/boot_id");

    if (r < 0)
        return error_set(error, (int)r, "cannot read the boot id: %m. Is /proc mounted?");
    TEXT_FORMAT(expected, HEADER_FORMAT, FORMAT_VERSION, store->boot_id);
    if (store->count > 0)
        store_read(store, 0, (uint8_t *)header);
    if (strcmp(header, expected) == 0)
        return 0;
    if (strstr(header, store->boot_id))
        return error_set(error, -EPROTO,
                         "%s/state was written by a newer gpuvalet (\"%s\"): run that version, or end all leases and "
                         "remove the file",
                         directory, header);
    store->was_missing = store->count == 0;
    store->was_another_boots = header[0];
    store->count = 1;
    r = ftruncate(store->fd, 0) < 0 ? -errno : write_record(store, 0, expected, strlen(expected));
    return r < 0 ? error_set(error, (int)r, "cannot write %s/state: %m", directory) : 0;
}

int store_open(struct store *store, const char *directory, struct error *error)
{
    struct stat file;

    *store = (struct store){.fd = -1};
    if (mkdir(directory, 0755) < 0 && errno != EEXIST)
        return error_set(error, -errno, "cannot make %s: %m. Run as root, or give --state-dir", directory);
    store->fd = file_open(O_RDWR | O_CREAT | O_NOFOLLOW, "%s/state", directory);
    if (store->fd < 0)
        return error_set(error, store->fd, "cannot open %s/state: %m. Run as root, or give --state-dir", directory);
    if (flock(store->fd, LOCK_EX | LOCK_NB) < 0)
        return error_set(error, -EBUSY,
                         "another gpuvaletd is using %s: stop it first, with `systemctl stop gpuvalet.socket gpuvalet`",
                         directory);
    if (fstat(store->fd, &file) < 0)
        return error_set(error, -errno, "cannot read %s/state: %m", directory);
    store->count = (unsigned)((file.st_size + STORE_RECORD_SIZE - 1) / STORE_RECORD_SIZE);
    return check_header(store, directory, error);
}

void store_close(struct store *store)
{
    scope_close(&store->fd);
    free(store->spare);
    store->spare = NULL;
}

int store_write(struct store *store, unsigned *record, const uint8_t *payload, size_t size)
{
    unsigned number = *record;

    if (!number)
        number = store->spare_count ? store->spare[store->spare_count - 1] : store->count;
    int r = write_record(store, number, payload, size);
    if (r < 0 || *record)
        return r;
    if (store->spare_count)
        store->spare_count--;
    else
        store->count++;
    *record = number;
    return 0;
}

void store_recycle(struct store *store, unsigned record)
{
    if (store->spare_count == store->spare_capacity) {
        size_t capacity = 2 * store->spare_capacity + 16;
        unsigned *grown = reallocarray(store->spare, capacity, sizeof(*grown));
        if (!grown)
            return; /* the file just stays a record longer */
        store->spare = grown;
        store->spare_capacity = capacity;
    }
    store->spare[store->spare_count++] = record;
}

size_t store_pack_file(const ProtobufCMessage *message, uint8_t *file, size_t room)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    uint32_t sum;

    if (sizeof(sum) + size > room)
        return 0;
    sum = store_checksum(file + sizeof(sum), (uint32_t)protobuf_c_message_pack(message, file + sizeof(sum)));
    memcpy(file, &sum, sizeof(sum));
    return sizeof(sum) + size;
}

void *store_unpack_file(struct arena *arena, const ProtobufCMessageDescriptor *descriptor, const uint8_t *file,
                        size_t size)
{
    uint32_t sum;

    if (size < sizeof(sum))
        return NULL;
    memcpy(&sum, file, sizeof(sum));
    file += sizeof(sum);
    size -= sizeof(sum);
    return sum == store_checksum(file, (uint32_t)size) ? arena_unpack(arena, descriptor, file, size) : NULL;
}

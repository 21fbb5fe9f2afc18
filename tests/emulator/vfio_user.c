/*
 * The server's side of the vfio-user protocol (docs/interop/vfio-user.rst in QEMU), whose messages are mostly those of
 * the kernel's VFIO. The guest's processor waits for each reply, so what a write starts is done when the write returns.
 */
#include "tests/emulator/vfio_user.h"

#include <err.h>
#include <errno.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <linux/vfio.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/emulator/pci.h"

#define MOST_DATA_BYTES 4096
#define CAPABILITIES "{\"capabilities\": {\"max_msg_fds\": 1, \"max_data_xfer_size\": 4096}}"

enum command {
    VERSION = 1,
    DMA_MAP = 2,
    DMA_UNMAP = 3,
    DEVICE_GET_INFO = 4,
    DEVICE_GET_REGION_INFO = 5,
    DEVICE_GET_IRQ_INFO = 7,
    DEVICE_SET_IRQS = 8,
    REGION_READ = 9,
    REGION_WRITE = 10,
};

enum flag {
    REPLY = 1,
    NO_REPLY = 1 << 4,
    ERROR = 1 << 5,
};

struct message {
    struct header {
        uint16_t id, command;
        uint32_t size, flags, error;
    } header;
    union {
        struct {
            uint16_t major, minor;
            char capabilities[sizeof(CAPABILITIES)];
        } version;
        struct vfio_iommu_type1_dma_map map; /* `vaddr` is an offset in the descriptor that comes with it */
        struct {
            uint32_t argsz, flags;
            uint64_t iova, size;
        } unmap;
        struct vfio_device_info device;
        struct vfio_region_info region;
        struct vfio_irq_info irq;
        struct {
            uint32_t argsz, flags, index, start, count;
        } irqs;
        struct {
            uint64_t offset;
            uint32_t region, count;
            uint8_t data[MOST_DATA_BYTES];
        } access;
    };
    int received_fd, reply_fd;
};

struct mapping {
    LIST_ENTRY(mapping) link;
    uint64_t address, size;
    uint8_t *memory;
};

struct connection {
    int msi;
    LIST_HEAD(, mapping) mappings;
};

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

uint8_t *guest_memory(const struct gpu *gpu, uint64_t address, uint64_t *left)
{
    struct mapping *mapping;

    LIST_FOREACH(mapping, &gpu->connection->mappings, link)
        if (address - mapping->address < mapping->size) {
            *left = mapping->address + mapping->size - address;
            return mapping->memory + (address - mapping->address);
        }
    return NULL;
}

void send_msi(const struct gpu *gpu)
{
    if (gpu->connection->msi >= 0)
        eventfd_write(gpu->connection->msi, 1);
}

/* What comes with no descriptor is a ROM or another device's BAR. */
static void map(struct connection *connection, const struct vfio_iommu_type1_dma_map *request, int fd)
{
    if (fd < 0)
        return;
    struct mapping *mapping = zeroed(sizeof(*mapping));
    mapping->address = request->iova;
    mapping->size = request->size;
    mapping->memory = mmap(NULL, request->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, request->vaddr);
    if (mapping->memory == MAP_FAILED)
        err(1, "mapping the guest's memory");
    LIST_INSERT_HEAD(&connection->mappings, mapping, link);
}

static void unmap(struct connection *connection, uint64_t address, uint64_t size)
{
    for (struct mapping *mapping = LIST_FIRST(&connection->mappings), *next; mapping; mapping = next) {
        next = LIST_NEXT(mapping, link);
        if (mapping->address - address < size) {
            munmap(mapping->memory, mapping->size);
            LIST_REMOVE(mapping, link);
            free(mapping);
        }
    }
}

static void describe_region(const struct gpu *gpu, struct message *message)
{
    struct vfio_region_info *region = &message->region;

    *region = (struct vfio_region_info){sizeof(*region), .index = region->index};
    region->size = pci_region_bytes(gpu, region->index);
    if (region->size)
        region->flags = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
    if (region->index == VRAM_REGION) {
        region->flags |= VFIO_REGION_INFO_FLAG_MMAP;
        message->reply_fd = gpu->vram_fd;
    }
}

static void set_msi(struct connection *connection, struct message *message)
{
    if (message->irqs.index != VFIO_PCI_MSI_IRQ_INDEX)
        return;
    if (connection->msi >= 0)
        close(connection->msi);
    connection->msi = message->received_fd;
    message->received_fd = -1;
}

static ssize_t access_region(struct gpu *gpu, struct message *message)
{
    size_t size = sizeof(message->access) - MOST_DATA_BYTES;
    bool write = message->header.command == REGION_WRITE;
    uint64_t bytes = pci_region_bytes(gpu, message->access.region);

    if (message->access.count > MOST_DATA_BYTES || message->access.offset + message->access.count > bytes)
        return -EINVAL;
    (write ? pci_write : pci_read)(gpu, message->access.region, message->access.offset, message->access.data,
                                   message->access.count);
    return write ? size : size + message->access.count;
}

/* Turns the request into its reply. Returns the size of the reply's body, or minus an errno. */
static ssize_t answer(struct gpu *gpu, struct message *message)
{
    switch (message->header.command) {
    case VERSION:
        message->version.major = message->version.minor = 0;
        memcpy(message->version.capabilities, CAPABILITIES, sizeof(CAPABILITIES));
        return 2 * sizeof(uint16_t) + sizeof(CAPABILITIES);
    case DMA_MAP:
        map(gpu->connection, &message->map, message->received_fd);
        return 0;
    case DMA_UNMAP:
        unmap(gpu->connection, message->unmap.iova, message->unmap.size);
        return sizeof(message->unmap);
    case DEVICE_GET_INFO:
        message->device.flags = VFIO_DEVICE_FLAGS_PCI;
        message->device.num_regions = VFIO_PCI_CONFIG_REGION_INDEX + 1;
        message->device.num_irqs = VFIO_PCI_NUM_IRQS;
        return message->device.argsz = offsetof(struct vfio_device_info, cap_offset);
    case DEVICE_GET_REGION_INFO:
        describe_region(gpu, message);
        return sizeof(message->region);
    case DEVICE_GET_IRQ_INFO:
        message->irq.flags = VFIO_IRQ_INFO_EVENTFD;
        /* QEMU warns unless it may also ask to hear of errors. */
        message->irq.count =
            message->irq.index == VFIO_PCI_MSI_IRQ_INDEX || message->irq.index == VFIO_PCI_ERR_IRQ_INDEX;
        return sizeof(message->irq);
    case DEVICE_SET_IRQS:
        set_msi(gpu->connection, message);
        return 0;
    case REGION_READ:
    case REGION_WRITE:
        return access_region(gpu, message);
    default:
        return -EOPNOTSUPP;
    }
}

/* The emulator ends with QEMU. */
static void receive(int socket, struct message *message)
{
    union control control;
    struct iovec part = {&message->header, sizeof(message->header)};
    struct msghdr parts = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof(control)};

    if (recvmsg(socket, &parts, MSG_WAITALL) != sizeof(message->header))
        exit(0);
    message->received_fd = message->reply_fd = -1;
    if (CMSG_FIRSTHDR(&parts))
        memcpy(&message->received_fd, CMSG_DATA(&control.header), sizeof(int));
    size_t rest = message->header.size - sizeof(message->header);
    if (rest > sizeof(message->access) || recv(socket, &message->access, rest, MSG_WAITALL) != (ssize_t)rest)
        errx(1, "QEMU's message %u is cut short or too long", message->header.command);
}

static void reply(int socket, struct message *message, ssize_t result)
{
    union control control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct iovec part = {message, sizeof(message->header) + (result < 0 ? 0 : result)};
    struct msghdr parts = {.msg_iov = &part, .msg_iovlen = 1};

    message->header.size = part.iov_len;
    message->header.flags = result < 0 ? REPLY | ERROR : REPLY;
    message->header.error = result < 0 ? -result : 0;
    if (message->reply_fd >= 0) {
        memcpy(CMSG_DATA(&control.header), &message->reply_fd, sizeof(int));
        parts.msg_control = &control;
        parts.msg_controllen = sizeof(control);
    }
    if (sendmsg(socket, &parts, 0) < 0)
        exit(0);
}

static void on_message(int socket, short, void *gpu)
{
    struct message message;

    receive(socket, &message);
    ssize_t result = answer(gpu, &message);
    if (!(message.header.flags & NO_REPLY))
        reply(socket, &message, result);
    if (message.received_fd >= 0)
        close(message.received_fd);
}

static void on_connect(struct evconnlistener *listener, int socket, struct sockaddr *, int, void *gpu)
{
    event_add(event_new(evconnlistener_get_base(listener), socket, EV_READ | EV_PERSIST, on_message, gpu), NULL);
}

void vfio_user_listen(struct gpu *gpu, struct event_base *loop)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    gpu->connection = zeroed(sizeof(*gpu->connection));
    gpu->connection->msi = -1;
    snprintf(address.sun_path, sizeof(address.sun_path), "gpu-%02x", gpu->bus);
    if (!evconnlistener_new_bind(loop, on_connect, gpu, LEV_OPT_LEAVE_SOCKETS_BLOCKING, 1, (struct sockaddr *)&address,
                                 sizeof(address)))
        err(1, "%s", address.sun_path);
}

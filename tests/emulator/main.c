/*
 * emulator DIRECTORY GPU...
 *
 * Serves each GPU to QEMU on the socket DIRECTORY/gpu-BUS, and the log and the faults on DIRECTORY/control. It writes
 * the firmware files that the guest needs to DIRECTORY/firmware, and closes its standard output once it listens.
 * A GPU is a list such as chip=mi300x,bus=0x26,mec=177,vram=16384,bar=256,hive,vga,ras. Sizes are in MiB.
 */
#include <err.h>
#include <event2/event.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sysexits.h>
#include <unistd.h>

#include "tests/emulator/control.h"
#include "tests/emulator/gpu.h"
#include "tests/emulator/mi300x/mi300x.h"
#include "tests/emulator/rx7900xtx/rx7900xtx.h"
#include "tests/emulator/vfio_user.h"

static const struct chip *find_chip(const char *name)
{
    static const struct chip *const chips[] = {&mi300x, &rx7900xtx};

    for (size_t i = 0; i < COUNT(chips); i++)
        if (!strcmp(chips[i]->name, name))
            return chips[i];
    errx(EX_USAGE, "there is no chip %s", name);
}

static struct gpu *parse_gpu(char *list)
{
    enum {
        CHIP,
        BUS,
        MEC,
        VRAM,
        BAR,
        HIVE,
        VGA,
        RAS,
        KEYS
    };
    static char *const keys[KEYS + 1] = {"chip", "bus", "mec", "vram", "bar", "hive", "vga", "ras"};
    static struct gpu *hive[MOST_GPUS];
    static unsigned hive_size;
    struct gpu *gpu = gpus[gpu_count++] = zeroed(sizeof(*gpu));
    unsigned long numbers[KEYS] = {0};

    while (*list) {
        char *value;
        int key = getsubopt(&list, keys, &value);

        if (key < 0)
            errx(EX_USAGE, "a GPU has no %s", value);
        if (key == CHIP)
            gpu->chip = find_chip(value ?: "");
        else
            numbers[key] = value ? strtoul(value, NULL, 0) : 1;
    }
    if (!gpu->chip || !numbers[VRAM])
        errx(EX_USAGE, "a GPU needs a chip and VRAM");
    if (numbers[RAS] && !gpu->chip->add_memory_error)
        errx(EX_USAGE, "%s has no RAS", gpu->chip->name);
    gpu->has_ras = numbers[RAS];
    gpu->bus = numbers[BUS];
    gpu->vga = numbers[VGA];
    gpu->mec_on_disk = numbers[MEC];
    gpu->vram_bytes = numbers[VRAM] * MIB;
    gpu->vram_bar_bytes = numbers[BAR] * MIB ?: 1ULL << (64 - __builtin_clzll(gpu->vram_bytes - 1));
    gpu->partition_xccs = gpu->chip->layout.xccs;
    gpu->hive = numbers[HIVE] ? hive : &gpus[gpu_count - 1];
    gpu->hive_place = numbers[HIVE] ? hive_size++ : 0;
    gpu->hive[gpu->hive_place] = gpu;
    for (unsigned i = 0; i <= gpu->hive_place; i++)
        gpu->hive[i]->hive_size = gpu->hive_place + 1;
    return gpu;
}

int main(int argc, char **argv)
{
    struct event_base *loop = event_base_new();

    if (argc < 3 || argc > 2 + MOST_GPUS)
        errx(EX_USAGE, "usage: emulator DIRECTORY GPU..., with at most %d GPUs", MOST_GPUS);
    if (chdir(argv[1]) || mkdir("firmware", 0755))
        err(1, "%s", argv[1]);
    signal(SIGPIPE, SIG_IGN);
    control_listen(loop);
    for (int i = 2; i < argc; i++)
        parse_gpu(argv[i]);
    for (unsigned i = 0; i < gpu_count; i++) {
        gpus[i]->chip->write_firmware(gpus[i]);
        gpu_power_on(gpus[i], loop);
        vfio_user_listen(gpus[i], loop);
    }
    close(STDOUT_FILENO);
    return event_base_dispatch(loop) < 0;
}

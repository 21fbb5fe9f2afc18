/* By their tags the pieces are SLURM_JOB_GPUS, gres.conf, slurm.conf and any file that those include. */
#include "client/output/output.h"
#include "client/slurm/devices.h"
#include "client/slurm/naming.h"
#include "common/base/scope.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

enum {
    NUMBERS,
    GRES_CONF,
    SLURM_CONF,
    INCLUDED,
    PIECES
};

const ProtobufCMessageDescriptor *const fuzz_schema = NULL;

static struct piece pieces[PIECES];

MOCK(fopen64);
FILE *__wrap_fopen64(const char *path, const char *mode)
{
    const struct piece *piece = &pieces[strstr(path, "/gres.conf")    ? GRES_CONF
                                        : strstr(path, "/slurm.conf") ? SLURM_CONF
                                                                      : INCLUDED];

    errno = ENOENT;
    return piece->size ? fmemopen((void *)piece->bytes, piece->size, mode) : NULL;
}

void fuzz_start(void)
{
}

void fuzz_one(struct input input)
{
    Wire__Unit units[] = {WIRE__UNIT__INIT, WIRE__UNIT__INIT};
    Wire__Status status = WIRE__STATUS__INIT;
    struct strings ids = {0};

    for (uint32_t i = 0; i < COUNT_OF(units); i++) {
        units[i].id = i ? "1" : "0";
        units[i].pci = i ? "0000:02:00.0" : "0000:01:00.0";
        units[i].has_render_minor = units[i].has_scheduler = units[i].scheduler = true;
        units[i].render_minor = 128 + i;
    }
    status.n_gpus = COUNT_OF(units);
    status.gpus = (Wire__Unit *[]){&units[0], &units[1]};
    memset(pieces, 0, sizeof(pieces));
    for (struct piece piece; input_next(&input, &piece);)
        pieces[piece.tag % PIECES] = piece;
    const char *numbers = pieces[NUMBERS].size ? format("%.*s", (int)pieces[NUMBERS].size, pieces[NUMBERS].bytes) : "";
    slurm_devices_resolve("/slurm/slurm.conf", "gpu02", numbers, &status, &ids);
    for (size_t i = 0; i < ids.count; i++)
        CHECK(strcmp(ids.items[i], "0") == 0 || strcmp(ids.items[i], "1") == 0);
    slurm_check_tracking("/slurm/slurm.conf");
    strings_free(&ids);
    scratch_free();
}

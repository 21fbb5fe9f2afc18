/* runtime-client GPU SCENARIO...: uses the library as a runtime does, mistakes included. Each scenario has a lease of
 * its own, which is shared if GPU ends in a plus. For test_broker_runtime.py. */
#include "tests/guest/programs/runtime/lease.h"
#include "tests/guest/programs/runtime/scenarios.h"

#include <stdio.h>
#include <string.h>

static const struct scenario scenarios[] = {
    {"forked", forked},
    {"freed-late", freed_late},
    {"freed-in-use", freed_in_use},
    {"launches", launches},
    {"without-descriptors", without_descriptors},
    {"released", released},
    {"revoked", revoked},
    {"no-descriptors", no_descriptors},
    {"many-buffers", many_buffers},
    {"exported", exported},
    {"loaded", loaded},
    {"nonblocking", nonblocking},
    {"interrupted", interrupted},
    {"extended", extended},
    {"taken-back", taken_back},
    {"kept-doorbell", kept_doorbell},
    {"failing", failing},
};

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(64, "usage: runtime-client GPU[+] SCENARIO...");
    setvbuf(stdout, NULL, _IOLBF, 0);
    OK(gpuvalet_request_new(&request));
    gpuvalet_request_set_shared(request, strchr(argv[1], '+') != NULL);
    OK(gpuvalet_request_set_gpus(request, strtok(argv[1], "+")));
    gpuvalet_request_set_duration(request, 3600000);
    for (int i = 2; i < argc; i++) {
        limit_descriptors(DESCRIPTORS);
        OK(gpuvalet_lease_acquire(GPUVALET_BROKERED, request, &lease));
        set_up();
        run_scenario(scenarios, sizeof(scenarios) / sizeof(scenarios[0]), argv[i]);
        gpuvalet_lease_free(lease);
        printf("%s ok\n", argv[i]);
    }
    return 0;
}

/* The daemon's command line, and the paths that follow from it. None of it changes after the start. */
#pragma once

#include <stdbool.h>

struct options {
    const char *config_path;
    bool config_required;
    const char *socket_path;
    const char *state_directory;
    const char *history_directory;
    const char *root; /* goes before every path into /sys and /dev; "" on a real host */

    /* Folders of the state directory. */
    const char *power_directory;
    const char *doorbell_directory;
    const char *memory_directory;
};

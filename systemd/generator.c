/* gpuvalet-generator: makes each unit that Service= names wait for the daemon. See systemd.generator(7). */
#include "common/base/scope.h"
#include "daemon/config/config.h"
#include "daemon/config/load.h"

#include <limits.h>
#include <sys/stat.h>
#include <sysexits.h>

/* Requires= would restart the unit with the daemon, which its lease outlives. */
static const char drop_in[] = "# Made by gpuvalet-generator from Service= in " CONFIG_DEFAULT_PATH ".\n"
                              "[Unit]\n"
                              "Wants=gpuvalet.service\n"
                              "After=gpuvalet.service\n";

static int order_after_daemon(const char *directory, const char *unit, struct error *error)
{
    char path[PATH_MAX];

    TEXT_FORMAT(path, "%s/%s.d", directory, unit);
    if (mkdir(path, 0755) < 0 && errno != EEXIST)
        return error_set(error, -errno, "cannot make %s: %m", path);
    TEXT_APPEND(path, "/50-gpuvalet.conf");
    AUTO_FCLOSE FILE *file = fopen(path, "we");
    if (!file || fputs(drop_in, file) < 0 || fflush(file) != 0)
        return error_set(error, -errno, "cannot write %s: %m", path);
    return 0;
}

/* A cgroup's path names no unit, so these wait: those that start LXC's, Incus's and Proxmox's containers. */
static int order_container_managers(const char *directory, struct error *error)
{
    static const char *const units[] = {"lxc.service", "lxc@.service", "incus.service", "pve-guests.service"};
    int result = 0;

    for (size_t i = 0; result == 0 && i < COUNT_OF(units); i++)
        result = order_after_daemon(directory, units[i], error);
    return result;
}

static int generate(const char *directory, struct error *error)
{
    static struct config config;
    int result = config_load(CONFIG_DEFAULT_PATH, false, &config, error);

    for (size_t i = 0; result == 0 && config_gpu_section(&config, i); i++) {
        struct gpu_settings settings;

        config_gpu_settings(&config, config_gpu_section(&config, i), false, &settings);
        if (settings.service[0] == '/')
            result = order_container_managers(directory, error);
        else if (settings.service[0])
            result = order_after_daemon(directory, settings.service, error);
    }
    return result;
}

int main(int argc, char **argv)
{
    struct error error;

    if (argc != 2 && argc != 4) {
        (void)fputs("usage: gpuvalet-generator DIRECTORY [EARLY LATE]\nOnly systemd runs this; see gpuvaletd(8).\n",
                    stderr);
        return EX_USAGE;
    }
    if (generate(argv[1], &error) == 0)
        return EX_OK;
    (void)fprintf(stderr, "gpuvalet-generator: %s\n", error.text);
    return EXIT_FAILURE;
}

/* gpuvaletd's command line. */
#include "common/base/error.h"
#include "common/base/scope.h"
#include "common/base/text.h"
#include "daemon/config/load.h"
#include "daemon/config/print.h"
#include "daemon/daemon.h"
#include "daemon/loop/log.h"
#include "daemon/store/history_stream.h"
#include "daemon/store/store.h"
#include "daemon/tasks/disk/history_writer.h"
#include "daemon/tasks/lease/power_lock.h"
#include "daemon/tasks/machine/cdi.h"
#include "daemon/tasks/machine/gate_install.h"
#include "proto/frame.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sysexits.h>
#include <unistd.h>

#define HISTORY_DEFAULT_DIRECTORY "/var/lib/gpuvalet"

static const char usage[] =
    "Usage: gpuvaletd [OPTION]...\n"
    "Leases out this host's AMD GPUs. systemd normally starts it: systemctl enable --now gpuvalet\n"
    "\n"
    "  --config FILE    the configuration (" CONFIG_DEFAULT_PATH ", if it is there)\n"
    "  --socket PATH    where to listen (" WIRE_DEFAULT_SOCKET ")\n"
    "  --state-dir DIR  where to keep leases and history (" RUNTIME_DEFAULT_DIRECTORY ", " HISTORY_DEFAULT_DIRECTORY
    ")\n"
    "  --root DIR       read the machine from DIR/sys; needs Enforce=no\n"
    "  --debug          also log each request, action and task\n"
    "  --check-config   print the configuration as it is understood, and exit\n"
    "  --disarm         remove the gate and bring the distribution's permissions back\n"
    "  --help, --version\n";

enum job {
    SERVE = 1,
    CHECK_CONFIG,
    DISARM,
    HELP,
    VERSION
};

static bool look_up_names(const char *path, struct config_names *names)
{
    for (size_t i = 0; i < names->count; i++) {
        struct error complaint;
        if (!config_name_has_id(&names->list[i]))
            names->list[i] = config_name_look_up(names, i);
        if (config_name_complaint(names, i, &complaint))
            log_message(LOG_ERR, "%s: %s. The daemon would run, and grant that name nothing", path, complaint.text);
    }
    return config_names_are_resolved(names);
}

static int check_config(const struct options *options)
{
    AUTO_FREE struct config *config = calloc(1, sizeof(*config));
    struct error error = {"out of memory"};

    if (!config || config_load(options->config_path, options->config_required, config, &error) < 0) {
        log_message(LOG_ERR, "%s", error.text);
        return EX_CONFIG;
    }
    if (!look_up_names(options->config_path, &config->names))
        return EX_CONFIG;
    config_print(config, stdout);
    return fflush(stdout) == 0 ? EX_OK : EX_IOERR;
}

static int disarm(const struct options *options)
{
    struct store store = {.fd = -1};
    struct error error;

    if (geteuid() != 0 || options->root[0]) {
        log_message(LOG_ERR, "--disarm acts on this host: run it as root, and without --root");
        return options->root[0] ? EX_USAGE : EX_NOPERM;
    }
    /* A running daemon would go on handing GPUs over as if they were fenced. */
    int r = store_open(&store, options->state_directory, &error) == -EBUSY ? -EBUSY : gate_uninstall(&error);
    if (r == 0)
        cdi_withdraw(options);
    store_close(&store);
    if (r < 0)
        log_message(LOG_ERR, "%s", error.text);
    else
        puts("The gate is gone, and the GPUs have the distribution's permissions until gpuvaletd next starts.");
    return r == -EBUSY ? EX_TEMPFAIL : r < 0 ? EX_UNAVAILABLE : EX_OK;
}

static bool take_option(int option, struct options *options, enum job *job)
{
    switch (option) {
    case 'c':
        options->config_path = optarg;
        options->config_required = true;
        return true;
    case 's':
        options->socket_path = optarg;
        return true;
    case 'd':
        options->state_directory = options->history_directory = optarg;
        return true;
    case 'r':
        options->root = optarg;
        return true;
    case 'v':
        log_debugging = true;
        return true;
    case CHECK_CONFIG:
    case DISARM:
    case HELP:
    case VERSION:
        *job = (enum job)option;
        return true;
    default:
        return false;
    }
}

static bool parse(int argc, char **argv, struct options *options, enum job *job)
{
    static const struct option known[] = {
        {"config", required_argument, NULL, 'c'},    {"socket", required_argument, NULL, 's'},
        {"state-dir", required_argument, NULL, 'd'}, {"root", required_argument, NULL, 'r'},
        {"debug", no_argument, NULL, 'v'},           {"check-config", no_argument, NULL, CHECK_CONFIG},
        {"disarm", no_argument, NULL, DISARM},       {"help", no_argument, NULL, HELP},
        {"version", no_argument, NULL, VERSION},     {0},
    };

    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;)
        if (!take_option(option, options, job))
            return false;
    if (optind < argc)
        log_message(LOG_ERR, "unexpected argument \"%s\"", argv[optind]);
    return optind == argc;
}

static bool resolve_root(struct options *options, char resolved[PATH_MAX])
{
    struct stat directory;

    if (!options->root[0])
        return true;
    if (!realpath(options->root, resolved) || stat(resolved, &directory) < 0 || !S_ISDIR(directory.st_mode)) {
        log_message(LOG_ERR, "--root %s is not a directory: give the one that has sys/ in it", options->root);
        return false;
    }
    options->root = strcmp(resolved, "/") == 0 ? "" : resolved;
    return true;
}

static int serve(const struct options *given)
{
    struct options options = *given;
    char power[PATH_MAX];
    char doorbells[PATH_MAX];
    char memory[PATH_MAX];

    TEXT_FORMAT(power, "%s/power", options.state_directory);
    TEXT_FORMAT(doorbells, "%s/doorbells", options.state_directory);
    TEXT_FORMAT(memory, "%s/memory", options.state_directory);
    options.power_directory = power;
    options.doorbell_directory = doorbells;
    options.memory_directory = memory;
    return daemon_run(&options);
}

int main(int argc, char **argv)
{
    static char root[PATH_MAX];
    struct options options = {.config_path = CONFIG_DEFAULT_PATH,
                              .socket_path = WIRE_DEFAULT_SOCKET,
                              .state_directory = RUNTIME_DEFAULT_DIRECTORY,
                              .history_directory = HISTORY_DEFAULT_DIRECTORY,
                              .root = ""};
    enum job job = SERVE;

    /* The daemon runs its two long-lived children as this program under other names. */
    if (argc > 0 && strcmp(argv[0], POWER_KEEPER_NAME) == 0)
        task_program_main(&power_lock_task, argc, argv);
    if (argc > 0 && strcmp(argv[0], HISTORY_WRITER_NAME) == 0)
        history_writer_main(argc, argv);

    if (!parse(argc, argv, &options, &job)) {
        (void)fputs(usage, stderr);
        return EX_USAGE;
    }
    if (!resolve_root(&options, root))
        return EX_USAGE;
    switch (job) {
    case HELP:
        return fputs(usage, stdout) < 0 ? EX_IOERR : EX_OK;
    case VERSION:
        return puts("gpuvaletd " GPUVALET_VERSION) < 0 ? EX_IOERR : EX_OK;
    case CHECK_CONFIG:
        return check_config(&options);
    case DISARM:
        return disarm(&options);
    default:
        return serve(&options);
    }
}

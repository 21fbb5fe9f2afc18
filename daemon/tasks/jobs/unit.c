#include "daemon/tasks/jobs/unit.h"

#include "common/base/directory.h"
#include "common/base/scope.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>

#define SYSTEMD "org.freedesktop.systemd1"
#define MANAGER SYSTEMD, "/org/freedesktop/systemd1", SYSTEMD ".Manager"

#define AUTO_MESSAGE __attribute__((cleanup(sd_bus_message_unrefp)))
#define AUTO_BUS_ERROR __attribute__((cleanup(sd_bus_error_free)))

enum {
    LONGEST_PAUSE_MS = 250,
    LONGEST_GRACE_MS = 3600 * 1000
};

int unit_check_host(const struct host *host, struct error *error)
{
    if (host->options.root[0] || geteuid() != 0 || !path_exists("/run/systemd/system"))
        return error_set(error, -ENOTSUP,
                         "detached jobs need systemd, and a gpuvaletd that runs as root on the host itself: use `nohup "
                         "gpuvalet run -- COMMAND &` or tmux");
    return 0;
}

static int connect_to(struct unit *unit, struct error *error)
{
    int r = sd_bus_path_encode("/org/freedesktop/systemd1/unit", unit->name, &unit->path);

    if (r >= 0)
        r = sd_bus_open_system(&unit->bus);
    return r < 0 ? error_set(error, r, "cannot reach systemd over the system bus: %m; see `systemctl status dbus`") : 0;
}

int unit_open(struct unit *unit, const struct host *host, uint64_t job_id, struct error *error)
{
    int r = unit_check_host(host, error);

    *unit = (struct unit){.pause_ms = 2};
    if (r < 0)
        return r;
    TEXT_FORMAT(unit->name, JOB_UNIT_PREFIX "%" PRIu64 ".service", job_id);
    return connect_to(unit, error);
}

void unit_close(struct unit *unit)
{
    sd_bus_flush_close_unref(unit->bus);
    free(unit->path);
}

static int fail(const struct unit *unit, const char *verb, int r, const sd_bus_error *refusal, struct error *error)
{
    return error_set(error, r == -ENOTSUP ? -EIO : r, "systemd did not %s %s: %s", verb, unit->name,
                     refusal->message ? refusal->message : strerror(-r));
}

static int read_number(struct unit *unit, const char *name, char type, void *value, sd_bus_error *refusal)
{
    return sd_bus_get_property_trivial(unit->bus, SYSTEMD, unit->path, SYSTEMD ".Service", name, refusal, type, value);
}

/* The properties are read in the order of a unit's life, so that one which moves on meanwhile is not taken for absent.
 */
int unit_read(struct unit *unit, struct unit_state *state, struct error *error)
{
    AUTO_BUS_ERROR sd_bus_error refusal = SD_BUS_ERROR_NULL;
    AUTO_MESSAGE sd_bus_message *reply = NULL;
    uint32_t queued = 0;
    uint32_t pid = 0;
    int32_t code = 0;
    int32_t status = 0;
    uint64_t exited_us = 0;
    int r = sd_bus_get_property(unit->bus, SYSTEMD, unit->path, SYSTEMD ".Unit", "Job", &refusal, &reply, "(uo)");

    r = r < 0 ? r : sd_bus_message_read(reply, "(uo)", &queued, NULL);
    r = r < 0 ? r : read_number(unit, "MainPID", 'u', &pid, &refusal);
    if (r >= 0 && !pid && !queued) {
        r = read_number(unit, "ExecMainStatus", 'i', &status, &refusal);
        r = r < 0 ? r : read_number(unit, "ExecMainExitTimestamp", 't', &exited_us, &refusal);
        r = r < 0 ? r : read_number(unit, "ExecMainCode", 'i', &code, &refusal);
    }
    if (r < 0)
        return fail(unit, "describe", r, &refusal, error);
    *state = (struct unit_state){.starting = queued && !pid,
                                 .pid = (pid_t)pid,
                                 .exited = code != 0,
                                 .exit_status = code == CLD_EXITED ? status : 0,
                                 .signal = code == CLD_EXITED ? 0 : status,
                                 .exited_at = exited_us / 1000};
    return 0;
}

/* 1 if the property's list is not empty. A list in a structure follows a flag. */
static int has_entries(struct unit *unit, const char *interface, const char *name, const char *type)
{
    AUTO_BUS_ERROR sd_bus_error refusal = SD_BUS_ERROR_NULL;
    AUTO_MESSAGE sd_bus_message *reply = NULL;
    int r = sd_bus_get_property(unit->bus, SYSTEMD, unit->path, interface, name, &refusal, &reply, type);

    if (sd_bus_error_has_name(&refusal, SD_BUS_ERROR_UNKNOWN_PROPERTY)) /* this systemd lacks the setting */
        return 0;
    if (r >= 0 && type[0] == '(' && (r = sd_bus_message_enter_container(reply, 'r', NULL)) >= 0)
        r = sd_bus_message_skip(reply, "b");
    r = r < 0 ? r : sd_bus_message_enter_container(reply, 'a', NULL);
    r = r < 0 ? r : sd_bus_message_at_end(reply, false);
    return r < 0 ? r : !r;
}

int unit_find_limit(const char *name, bool sees_packets, const char **setting, struct error *error)
{
    static const char *const filters[][2] = {{"IPAddressDeny", "a(iayu)"},
                                             {"IPIngressFilterPath", "as"},
                                             {"IPEgressFilterPath", "as"},
                                             {"BPFProgram", "a(ss)"},
                                             {"RestrictNetworkInterfaces", "(bas)"}};
    const char *interface = strstr(name, ".scope") ? SYSTEMD ".Scope" : SYSTEMD ".Service";
    __attribute__((cleanup(unit_close))) struct unit unit = {0};
    AUTO_BUS_ERROR sd_bus_error refusal = SD_BUS_ERROR_NULL;
    uint64_t runtime_us = UINT64_MAX;

    TEXT_FORMAT(unit.name, "%s", name);
    int r = connect_to(&unit, error);
    if (r < 0)
        return r;
    r = sd_bus_get_property_trivial(unit.bus, SYSTEMD, unit.path, interface, "RuntimeMaxUSec", &refusal, 't',
                                    &runtime_us);
    *setting = runtime_us == UINT64_MAX ? NULL : "RuntimeMaxSec";
    for (size_t i = 0; sees_packets && r >= 0 && !*setting && i < COUNT_OF(filters); i++)
        if ((r = has_entries(&unit, interface, filters[i][0], filters[i][1])) > 0)
            *setting = filters[i][0];
    return r < 0 ? fail(&unit, "describe", r, &refusal, error) : 0;
}

void unit_pause(struct unit *unit)
{
    poll(NULL, 0, (int)unit->pause_ms);
    unit->pause_ms = MIN(2 * unit->pause_ms, LONGEST_PAUSE_MS);
}

static int add_properties(sd_bus_message *call, const char *slice, char **command, uint64_t grace_ms)
{
    int r = sd_bus_message_append(call, "(sv)(sv)", "Description", "s", "gpuvalet's detached job", "Slice", "s", slice);

    /* After a reboot, a job needs its user's account and files as a login does. At a shutdown the daemon stops first,
     * and so does not take the job's end for its own doing. */
    r = r < 0 ? r
              : sd_bus_message_append(call, "(sv)(sv)", "After", "as", 3, "systemd-user-sessions.service",
                                      "remote-fs.target", "nss-user-lookup.target", "Before", "as", 1,
                                      "gpuvalet.service");
    r = r < 0 ? r
              : sd_bus_message_append(call, "(sv)(sv)", "RemainAfterExit", "b", 1, "CollectMode", "s",
                                      "inactive-or-failed");
    /* These three make a service behave as a login session does. */
    r = r < 0 ? r
              : sd_bus_message_append(call, "(sv)(sv)(sv)", "TasksMax", "t", UINT64_MAX, "OOMPolicy", "s", "continue",
                                      "IgnoreSIGPIPE", "b", 0);
    r = r < 0 ? r
              : sd_bus_message_append(call, "(sv)", "TimeoutStopUSec", "t",
                                      (uint64_t)MIN(grace_ms, LONGEST_GRACE_MS) * 1000 + 1);
    /* The last value says that no exit status is a failure of the unit, which would mark the host as degraded. */
    return r < 0 ? r
                 : sd_bus_message_append(call, "(sv)", "ExecStart", "a(sasb)", 1, command[0], 3, command[0], command[1],
                                         command[2], 1);
}

int unit_start(struct unit *unit, const char *slice, char **command, uint64_t grace_ms, struct error *error)
{
    AUTO_BUS_ERROR sd_bus_error refusal = SD_BUS_ERROR_NULL;
    AUTO_MESSAGE sd_bus_message *call = NULL;
    int r = sd_bus_message_new_method_call(unit->bus, &call, MANAGER, "StartTransientUnit");

    r = r < 0 ? r : sd_bus_message_append(call, "ss", unit->name, "fail");
    r = r < 0 ? r : sd_bus_message_open_container(call, 'a', "(sv)");
    r = r < 0 ? r : add_properties(call, slice, command, grace_ms);
    r = r < 0 ? r : sd_bus_message_close_container(call);
    r = r < 0 ? r : sd_bus_message_append(call, "a(sa(sv))", 0);
    r = r < 0 ? r : sd_bus_call(unit->bus, call, 0, &refusal, NULL);
    return r < 0 && !sd_bus_error_has_name(&refusal, SYSTEMD ".UnitExists") ? fail(unit, "start", r, &refusal, error)
                                                                            : 0;
}

int unit_remove(struct unit *unit, struct error *error)
{
    AUTO_BUS_ERROR sd_bus_error refusal = SD_BUS_ERROR_NULL;
    int r = sd_bus_call_method(unit->bus, MANAGER, "StopUnit", &refusal, NULL, "ss", unit->name, "replace");

    return r < 0 && !sd_bus_error_has_name(&refusal, SYSTEMD ".NoSuchUnit") ? fail(unit, "stop", r, &refusal, error)
                                                                            : 0;
}

void unit_signal(struct unit *unit, int signal)
{
    sd_bus_call_method(unit->bus, MANAGER, "KillUnit", NULL, NULL, "ssi", unit->name, "all", signal);
}

/* gpuvalet-runc and gpuvalet-crun: add the hook to a container that was given a render node, then become the runtime.
 */
#include "client/container/render_nodes.h"
#include "client/output/output.h"
#include "client/output/report.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HOOK_NAME "gpuvalet-oci-hook"
#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum {
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127
};

struct invocation {
    const char *command;
    const char *bundle;
    const char *config; /* crun's --config, where given */
    const char *log;
    const char *log_format;
    bool help;
};

static bool is_among(const char *word, size_t length, const char *const *words)
{
    for (; *words; words++)
        if (strlen(*words) == length && strncmp(word, *words, length) == 0)
            return true;
    return false;
}

#define IS_AMONG(word, length, ...) is_among(word, length, (const char *const[]){__VA_ARGS__, NULL})

static bool takes_value(const struct invocation *invocation, const char *name, size_t length)
{
    if (!invocation->command)
        return IS_AMONG(name, length, "root", "log", "log-format", "log-level", "criu", "rootless", "cgroup-manager");
    return IS_AMONG(name, length, "bundle", "b", "config", "f", "console-socket", "pidfd-socket", "pid-file",
                    "preserve-fds", "image-path", "work-path");
}

static void take_option(struct invocation *invocation, const char *name, size_t length, const char *value)
{
    if (IS_AMONG(name, length, "bundle", "b"))
        invocation->bundle = value;
    else if (IS_AMONG(name, length, "config", "f"))
        invocation->config = value;
    else if (IS_AMONG(name, length, "log"))
        invocation->log = value;
    else if (IS_AMONG(name, length, "log-format"))
        invocation->log_format = value;
    else if (IS_AMONG(name, length, "help", "h"))
        invocation->help = true;
}

static bool makes_container(const char *command)
{
    return command && IS_AMONG(command, strlen(command), "create", "run", "restore");
}

/* runc takes a long option with one dash or two, and options after the container's id. */
static struct invocation read_invocation(char **words)
{
    struct invocation invocation = {0};

    for (; *words && (!invocation.command || makes_container(invocation.command)); words++) {
        if (**words != '-') {
            invocation.command = invocation.command ? invocation.command : *words;
            continue;
        }
        const char *name = *words + ((*words)[1] == '-' ? 2 : 1);
        size_t length = strcspn(name, "=");
        const char *value = name[length] ? name + length + 1 : NULL;
        if (!value && words[1] && takes_value(&invocation, name, length))
            value = *++words;
        take_option(&invocation, name, length, value);
    }
    if (!invocation.bundle || !*invocation.bundle)
        invocation.bundle = ".";
    return invocation;
}

/* containerd and Podman show the last error in the runtime's log, not its output. */
static void log_failure(const struct invocation *invocation, const char *message)
{
    if (!invocation->log || !invocation->log_format || strcmp(invocation->log_format, "json") != 0)
        return;
    int fd = open(invocation->log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    if (fd < 0)
        return;
    json_object *entry = must(json_object_new_object());
    report_text(entry, "level", "error");
    report_text(entry, "msg", format("gpuvalet: %s", message));
    (void)dprintf(fd, "%s\n", json_object_to_json_string_ext(entry, JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(entry);
    close(fd);
}

static int fail(const struct invocation *invocation, int status, const char *message)
{
    say("%s", message);
    log_failure(invocation, message);
    return status;
}

static bool has_hook(json_object *stage)
{
    for (size_t i = 0; i < list_length(stage); i++) {
        const char *path = member_text(json_object_array_get_idx(stage, i), "path");

        if (path && strcmp(basename(path), HOOK_NAME) == 0)
            return true;
    }
    return false;
}

static void add_hook(json_object *hooks, const char *stage_name)
{
    json_object *stage = member(hooks, stage_name, json_type_array);
    const char *socket = getenv("GPUVALET_SOCKET");

    if (has_hook(stage))
        return;
    json_object *hook = report_object(stage ? stage : report_list(hooks, stage_name), NULL);
    report_text(hook, "path", GPUVALET_LIBEXECDIR "/" HOOK_NAME);
    report_text(report_list(hook, "args"), NULL, HOOK_NAME);
    if (socket && *socket)
        report_text(report_list(hook, "env"), NULL, format("GPUVALET_SOCKET=%s", socket));
}

static int edit_bundle(const struct invocation *invocation)
{
    const char *path = format("%s/config.json", invocation->bundle);
    const char *problem = NULL;
    struct render_nodes nodes;
    int r = 0;

    if (invocation->config && strcmp(invocation->config, "config.json") != 0)
        return fail(invocation, EX_USAGE, "the hook reads only the bundle's config.json: leave out --config");
    json_object *config = document_load(path, &problem);
    if (!config)
        return fail(invocation, EX_DATAERR, format("%s; check the container's bundle", problem));
    render_nodes_find(config, invocation->bundle, &nodes);
    if (nodes.any) {
        json_object *hooks = member(config, "hooks", json_type_object);

        hooks = hooks ? hooks : report_object(config, "hooks");
        add_hook(hooks, "createRuntime");
        add_hook(hooks, "poststop");
        r = document_replace(path, config);
    }
    json_object_put(config);
    if (r < 0)
        return fail(invocation, EX_CANTCREAT,
                    format("cannot add the hook to %s: %s; the bundle must be writable", path, strerror(-r)));
    return EX_OK;
}

/* Searches PATH, but skips this program, which an admin may have linked to under the runtime's own name. */
static const char *find_runtime(const char *name)
{
    const char *inherited = getenv("PATH");
    const char *directory = format("%s:" SYSTEM_PATH, inherited ? inherited : "");
    struct stat self = {0};
    struct stat file;

    (void)stat("/proc/self/exe", &self);
    for (; *directory; directory += strspn(directory, ":")) {
        int length = (int)strcspn(directory, ":");
        const char *path = format("%.*s/%s", length, directory, name);

        if (directory[0] == '/' && stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0 &&
            (file.st_dev != self.st_dev || file.st_ino != self.st_ino))
            return path;
        directory += length;
    }
    return NULL;
}

static int wrap(char **argv)
{
    const char *name = strstr(basename(argv[0]), "crun") ? "crun" : "runc";
    struct invocation invocation = read_invocation(argv + 1);
    const char *runtime = find_runtime(name);

    if (!runtime)
        return fail(&invocation, EXIT_NOT_FOUND, format("cannot find %s, which this wraps: install it", name));
    int status = makes_container(invocation.command) && !invocation.help ? edit_bundle(&invocation) : EX_OK;
    if (status != EX_OK)
        return status;
    argv[0] = (char *)runtime;
    execv(runtime, argv);
    return fail(&invocation, EXIT_CANNOT_EXECUTE, format("cannot run %s: %m", runtime));
}

int main(int argc, char **argv)
{
    int status = argc > 0 ? wrap(argv) : EX_USAGE;

    scratch_free();
    return status;
}

/* Tells gpuvaletd of logins and logouts. Whatever goes wrong, the session goes on. The daemon holds a login's lease, so
 * this needs no libgpuvalet. */
#include "client/ipc/connection.h"
#include "common/base/escape.h"

#include <ctype.h>
#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <security/pam_ext.h>
#include <security/pam_modules.h>
#include <security/pam_modutil.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

enum {
    TIMEOUT_MS = 1500, /* leaves room under the 2 s that a login may be delayed */
    FRAME_TIMEOUT_MS = 100,
    LEASE_COUNT_MAX = 512,
    GROUPS_SENT_MAX = 600, /* so many always fit one request */
    DEFAULT_UID_MIN = 1000,
    NOBODY = 65534,
};

struct options {
    const char *socket;
    uint32_t lease_count;
    bool without_terminal;
};

static bool read_count(const char *text, uint32_t *count)
{
    char *end;
    unsigned long number = strtoul(text, &end, 10);

    if (!isdigit((unsigned char)*text) || *end || number > LEASE_COUNT_MAX)
        return false;
    *count = (uint32_t)number;
    return true;
}

static const char *value_of(const char *option, const char *prefix)
{
    return strncmp(option, prefix, strlen(prefix)) == 0 ? option + strlen(prefix) : NULL;
}

static struct options read_options(pam_handle_t *pam, int argc, const char **argv)
{
    /* Never GPUVALET_SOCKET: the environment may be the user's. */
    struct options options = {.socket = WIRE_DEFAULT_SOCKET};

    for (int i = 0; i < argc; i++) {
        const char *count = strcmp(argv[i], "lease") == 0 ? "1" : value_of(argv[i], "lease=");
        const char *socket = value_of(argv[i], "socket=");

        if (socket && *socket == '/')
            options.socket = socket;
        else if (strcmp(argv[i], "without_terminal") == 0)
            options.without_terminal = true;
        else if (!count || !read_count(count, &options.lease_count))
            pam_syslog(pam, LOG_ERR,
                       "ignoring the option \"%s\"; valid are lease, lease=N, without_terminal and socket=/PATH",
                       argv[i]);
    }
    return options;
}

static const char *text_item(pam_handle_t *pam, int type)
{
    const void *item = NULL;

    return pam_get_item(pam, type, &item) == PAM_SUCCESS && item ? item : "";
}

static bool is_greeter(pam_handle_t *pam)
{
    const char *class = pam_getenv(pam, "XDG_SESSION_CLASS");

    return class && strcmp(class, "greeter") == 0;
}

static bool is_system_account(pam_handle_t *pam, uid_t uid)
{
    char *configured = pam_modutil_search_key(pam, "/etc/login.defs", "UID_MIN");
    unsigned long first =
        configured && isdigit((unsigned char)*configured) ? strtoul(configured, NULL, 0) : DEFAULT_UID_MIN;

    free(configured);
    return uid == 0 || uid < first || uid == NOBODY;
}

/* sshd opens the PAM session before its client has asked for a terminal or named a command, with "ssh" for the
 * terminal's name. So a shell, scp and git all look alike here, and the daemon must wait and see. */
static bool is_ssh(pam_handle_t *pam)
{
    return strcmp(text_item(pam, PAM_TTY), "ssh") == 0;
}

static void show(pam_handle_t *pam, int flags, const char *text)
{
    char *escaped = (unsigned)flags & PAM_SILENT ? NULL : text_escaped(text);

    if (escaped)
        pam_info(pam, "gpuvalet: %s", escaped);
    free(escaped);
}

static int ask(const char *path, Wire__Session *session, struct reply *reply)
{
    /* The deadline does not cover a daemon that stops in the middle of a message. */
    struct connection connection = {.socket = -1, .frame_timeout_ms = FRAME_TIMEOUT_MS};
    Wire__Request request = WIRE__REQUEST__INIT;

    request.body_case = WIRE__REQUEST__BODY_SESSION;
    request.session = session;
    int result = connection_open(&connection, path, &request, deadline_after(TIMEOUT_MS), reply);
    connection_close(&connection);
    return result;
}

static void report(pam_handle_t *pam, int flags, const char *path, Wire__Session *session)
{
    struct reply reply = REPLY_INIT;
    int result = ask(path, session, &reply);

    for (size_t i = 0; result == 0 && i < reply.message->n_lines; i++)
        show(pam, flags, reply.message->lines[i]);
    reply_free(&reply);
    if (result == 0)
        return;
    pam_syslog(pam, LOG_WARNING, "the %s of uid %u goes on without gpuvalet: %s", session->open ? "login" : "logout",
               session->uid, client_error());
    /* A host whose daemon is switched off need not say so at every login. */
    if (session->open && (result != -ECONNREFUSED || session->lease_count))
        show(pam, flags,
             session->lease_count ? "no GPU lease was confirmed for this login; see `gpuvalet status`"
                                  : "the GPUs' cleaning was not confirmed for this login; see `gpuvalet status`");
}

static size_t list_groups(const struct passwd *account, gid_t groups[GROUPS_SENT_MAX])
{
    int count = GROUPS_SENT_MAX;

    /* With too many, it fails but still fills the array. */
    getgrouplist(account->pw_name, account->pw_gid, groups, &count);
    return count < GROUPS_SENT_MAX ? (size_t)count : GROUPS_SENT_MAX;
}

static int on_session(pam_handle_t *pam, int flags, struct options options, bool opens)
{
    Wire__Session session = WIRE__SESSION__INIT;
    gid_t groups[GROUPS_SENT_MAX];

    /* A user's service manager outlives their logins, and is none itself. */
    if (strcmp(text_item(pam, PAM_SERVICE), "systemd-user") == 0)
        return PAM_SUCCESS;
    const struct passwd *account = pam_modutil_getpwnam(pam, text_item(pam, PAM_USER));
    if (!account) {
        pam_syslog(pam, LOG_WARNING, "cannot look up the session's user; going on without gpuvalet");
        return PAM_SUCCESS;
    }
    session.uid = account->pw_uid;
    session.open = opens;
    if (opens && options.lease_count && !is_system_account(pam, account->pw_uid) && !is_greeter(pam)) {
        session.has_needs_terminal = session.needs_terminal = is_ssh(pam) && !options.without_terminal;
        session.has_lease_count = true;
        session.lease_count = options.lease_count;
        session.n_groups = list_groups(account, groups);
        session.groups = groups;
        session.user = account->pw_name;
    }
    report(pam, flags, options.socket, &session);
    return PAM_SUCCESS;
}

int pam_sm_open_session(pam_handle_t *pamh, int flags, int argc, const char **argv)
{
    return on_session(pamh, flags, read_options(pamh, argc, argv), true);
}

int pam_sm_close_session(pam_handle_t *pamh, int flags, int argc, const char **argv)
{
    return on_session(pamh, flags, read_options(pamh, argc, argv), false);
}

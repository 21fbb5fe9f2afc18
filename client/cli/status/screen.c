#include "client/cli/status/screen.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* The alternate screen, with no cursor and no wrapping. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"

enum {
    DEFAULT_ROWS = 24
};

bool screen_available(void)
{
    const char *terminal = getenv("TERM");

    return isatty(STDOUT_FILENO) && terminal && *terminal && strcmp(terminal, "dumb") != 0;
}

static void enter(const struct screen *screen)
{
    struct termios wanted = screen->found;

    wanted.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    wanted.c_cc[VMIN] = 1;
    wanted.c_cc[VTIME] = 0;
    if (screen->keys >= 0)
        (void)tcsetattr(screen->keys, TCSANOW, &wanted);
    (void)fputs(ENTER, stdout);
}

static void leave(const struct screen *screen)
{
    (void)fputs(LEAVE, stdout);
    (void)fflush(stdout);
    if (screen->keys >= 0)
        (void)tcsetattr(screen->keys, TCSANOW, &screen->found);
}

/* Lets a blocked signal have its usual effect. */
static void deliver_signal(int number)
{
    sigset_t only;

    sigemptyset(&only);
    sigaddset(&only, number);
    (void)raise(number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    sigprocmask(SIG_BLOCK, &only, NULL);
}

int screen_open(struct screen *screen)
{
    static const int handled[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGTSTP, SIGWINCH};
    static char whole_frame[1 << 16];
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof(handled) / sizeof(handled[0]); i++)
        sigaddset(&signals, handled[i]);
    *screen = (struct screen){.signals = signalfd(-1, &signals, SFD_CLOEXEC)};
    if (screen->signals < 0)
        return -errno;
    sigprocmask(SIG_BLOCK, &signals, NULL);
    screen->keys = tcgetattr(STDIN_FILENO, &screen->found) == 0 ? STDIN_FILENO : -1;
    (void)setvbuf(stdout, whole_frame, _IOFBF, sizeof(whole_frame));
    enter(screen);
    return 0;
}

void screen_close(struct screen *screen)
{
    leave(screen);
    close(screen->signals);
    if (screen->fatal_signal)
        deliver_signal(screen->fatal_signal);
}

size_t screen_rows(void)
{
    struct winsize size;

    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 ? size.ws_row : DEFAULT_ROWS;
}

void screen_draw(const char *const *lines, size_t count)
{
    size_t rows = screen_rows();

    /* Erasing after a line that fills its row would take its last character too. */
    for (size_t row = 0; row < rows; row++)
        printf("\033[%zuH\033[K%s", row + 1, row < count ? lines[row] : "");
    (void)fflush(stdout);
}

enum screen_event screen_read_signal(struct screen *screen)
{
    struct signalfd_siginfo received;

    if (read(screen->signals, &received, sizeof(received)) < 0 || received.ssi_signo == SIGWINCH)
        return SCREEN_NOTHING;
    if (received.ssi_signo == SIGTSTP) {
        leave(screen);
        deliver_signal(SIGTSTP);
        enter(screen);
        return SCREEN_NOTHING;
    }
    if (received.ssi_signo != SIGINT)
        screen->fatal_signal = (int)received.ssi_signo;
    return SCREEN_QUIT;
}

enum screen_event screen_read_key(struct screen *screen)
{
    static const struct {
        const char *typed;
        enum screen_event event;
    } keys[] = {
        {"Q", SCREEN_QUIT},      {"\033[A", SCREEN_UP},       {"k", SCREEN_UP},
        {"\033[B", SCREEN_DOWN}, {"j", SCREEN_DOWN},          {"+", SCREEN_ZOOM_IN},
        {"-", SCREEN_ZOOM_OUT},  {"\033[5~", SCREEN_PAGE_UP}, {"\033[6~", SCREEN_PAGE_DOWN},
        {" ", SCREEN_PAGE_DOWN},
    };
    char typed[64] = "";

    if (read(screen->keys, typed, sizeof(typed) - 1) <= 0)
        return SCREEN_QUIT;
    if (strchr(typed, 'q'))
        return SCREEN_QUIT;
    for (size_t i = 0; i < sizeof(keys) / sizeof(keys[0]); i++)
        if (strncmp(typed, keys[i].typed, strlen(keys[i].typed)) == 0)
            return keys[i].event;
    return SCREEN_NOTHING;
}

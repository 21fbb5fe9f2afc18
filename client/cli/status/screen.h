/* Takes over the whole terminal for `top`, and restores it on exit, on a fatal signal and during Ctrl-Z. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <termios.h>

enum screen_event {
    SCREEN_NOTHING,
    SCREEN_QUIT,
    SCREEN_UP,
    SCREEN_DOWN,
    SCREEN_PAGE_UP,
    SCREEN_PAGE_DOWN,
    SCREEN_ZOOM_IN,
    SCREEN_ZOOM_OUT
};

struct screen {
    int signals;      /* poll this, */
    int keys;         /* and this, which is -1 without a keyboard */
    int fatal_signal; /* raised again once the terminal is restored */
    struct termios found;
};

/* Whether standard output is a terminal that can be drawn on. */
bool screen_available(void);

int screen_open(struct screen *screen);
void screen_close(struct screen *screen);

size_t screen_rows(void);
void screen_draw(const char *const *lines, size_t count);

/* Call each when its descriptor is readable. */
enum screen_event screen_read_signal(struct screen *screen);
enum screen_event screen_read_key(struct screen *screen);

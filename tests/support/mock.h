/* With -Wl,--wrap=NAME, other files' calls of NAME go to __wrap_NAME, which may call __real_NAME. */
#pragma once

#define MOCK(name) __typeof__(name) __real_##name, __wrap_##name

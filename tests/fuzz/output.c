/* Whatever comes in, what is shown stays text. */
#include "common/base/escape.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <unistd.h>

void text_check(const char *text)
{
    for (uint32_t character; text && *text;) {
        text += text_decode(text, &character);
        CHECK(character == '\n' || (character == '\r' && *text == '\n') ||
              (character != TEXT_INVALID && !text_is_control(character)));
    }
}

void output_capture(void)
{
    CHECK(dup2(fuzz_file("", 0), STDOUT_FILENO) == STDOUT_FILENO);
}

void output_check(void)
{
    static char text[16 << 20];

    CHECK(fflush(stdout) == 0);
    ssize_t size = pread(STDOUT_FILENO, text, sizeof(text) - 1, 0);
    CHECK(size >= 0);
    text[size] = '\0';
    text_check(text);
    CHECK(ftruncate(STDOUT_FILENO, 0) == 0 && lseek(STDOUT_FILENO, 0, SEEK_SET) == 0);
}

#include "common/base/command_line.h"

#include "common/base/text.h"

#include <assert.h>
#include <stdbool.h>
#include <string.h>

#define ELLIPSIS "..."
#define UNQUOTED "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"

struct command_line command_line_cut(const char *line, size_t length)
{
    struct command_line cut = {""};

    assert(length <= COMMAND_LINE_MAX);
    if (strnlen(line, length + 1) <= length) {
        TEXT_FORMAT(cut.text, "%s", line);
    } else if (length >= strlen(ELLIPSIS)) {
        length -= strlen(ELLIPSIS);
        for (int i = 0; i < 3 && length > 0 && (line[length] & 0xc0) == 0x80; i++)
            length--;
        TEXT_FORMAT(cut.text, "%.*s" ELLIPSIS, (int)length, line);
    }
    return cut;
}

/* It has room for one byte too many, which shows that the line must be cut. */
struct draft {
    char text[COMMAND_LINE_MAX + 2];
    size_t length;
};

static void add(struct draft *draft, const char *bytes, size_t count)
{
    for (size_t i = 0; i < count && draft->length <= COMMAND_LINE_MAX; i++)
        draft->text[draft->length++] = bytes[i];
}

static void add_word(struct draft *draft, const char *word)
{
    bool quoted = !word[0] || word[strspn(word, UNQUOTED)];

    add(draft, "'", quoted);
    for (; *word; word++)
        add(draft, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    add(draft, "'", quoted);
}

struct command_line command_line_of(char *const *words)
{
    struct draft draft = {"", 0};

    for (size_t i = 0; words[i]; i++) {
        add(&draft, " ", i > 0);
        add_word(&draft, words[i]);
    }
    return command_line_cut(draft.text, COMMAND_LINE_MAX);
}

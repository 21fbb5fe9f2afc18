#include "daemon/config/lines.h"

#include "common/base/scope.h"

#include <stdbool.h>
#include <string.h>

enum {
    FILE_SIZE_MAX = 1 << 20
};

int config_lines_open(struct config_lines *lines, const char *path, struct error *error)
{
    *lines = (struct config_lines){.text = calloc(1, FILE_SIZE_MAX + 2)};
    AUTO_FCLOSE FILE *file = lines->text ? fopen(path, "re") : NULL;

    if (file)
        lines->size = fread(lines->text, 1, FILE_SIZE_MAX + 1, file);
    if (!file || ferror(file))
        return error_set(error, -errno, "%s: cannot read the configuration: %m", path);
    if (lines->size > FILE_SIZE_MAX)
        return error_set(error, -EFBIG, "%s: over 1 MiB is too large for a configuration; is it the right file?", path);
    return 0;
}

char *config_trim(char *text)
{
    size_t length = strlen(text);

    while (length > 0 && text[length - 1] == ' ')
        text[--length] = '\0';
    return text + strspn(text, " ");
}

/* Those that look like a space or like nothing become spaces. */
static void plain_blanks(char *line)
{
    static const char *const blanks[] = {"\t", "\f", "\u00a0", "\u200b", "\u202f", "\ufeff"};

    for (size_t i = 0; i < COUNT_OF(blanks); i++)
        for (char *blank = strstr(line, blanks[i]); blank; blank = strstr(blank, blanks[i]))
            memset(blank, ' ', strlen(blanks[i]));
}

/* As a word processor or a web page sets them. */
static void plain_quotes(char *line)
{
    static const char *const quotes[] = {"\u201c", "\u201d", "\u2018", "\u2019"};

    for (size_t i = 0; i < COUNT_OF(quotes); i++) {
        for (char *quote = strstr(line, quotes[i]); quote; quote = strstr(quote, quotes[i])) {
            const char *rest = quote + strlen(quotes[i]);
            *quote = i < 2 ? '"' : '\'';
            memmove(quote + 1, rest, strlen(rest) + 1);
        }
    }
}

static void squeeze_and_drop_comment(char *line)
{
    char *kept = line;

    for (const char *next = line; *next; next++) {
        bool starts_word = kept == line || kept[-1] == ' ';

        if (starts_word && (*next == '#' || *next == ';'))
            break;
        if (!starts_word || *next != ' ')
            *kept++ = *next;
    }
    *kept = '\0';
}

static int cut_line(struct config_lines *lines, char **line, struct error *error)
{
    char *start = lines->text + lines->position;
    size_t length = strcspn(start, "\r\n");

    lines->number++;
    lines->position += length;
    if ((!start[length] && lines->position < lines->size) || !strncmp(start, "\xff\xfe", 2) ||
        !strncmp(start, "\xfe\xff", 2))
        return error_set(error, -EILSEQ, "the file is UTF-16 or holds NUL bytes; save it as UTF-8 text");
    lines->position += strncmp(start + length, "\r\n", 2) == 0 ? 2 : 1;
    start[length] = '\0';
    *line = start;
    return 0;
}

int config_lines_next(struct config_lines *lines, char **line, struct error *error)
{
    while (lines->position < lines->size) {
        int result = cut_line(lines, line, error);

        if (result < 0)
            return result;
        plain_blanks(*line);
        plain_quotes(*line);
        squeeze_and_drop_comment(*line);
        *line = config_trim(*line);
        for (const char *next = *line; *next; next++)
            if ((unsigned char)*next < ' ' || *next == '\x7f')
                return error_set(error, -EILSEQ, "the line holds the control character 0x%02x; remove it", *next);
        if (**line)
            return 0;
    }
    *line = NULL;
    return 0;
}

#include "daemon/worker/code/metadata.h"

#include <mpack.h>
#include <string.h>

static bool has_content(const mpack_token_t *token)
{
    return token->type == MPACK_TOKEN_STR || token->type == MPACK_TOKEN_BIN || token->type == MPACK_TOKEN_EXT;
}

/* Moves past a value's head, to its content or its first element. */
static bool read_head(struct metadata *at, mpack_token_t *token)
{
    mpack_tokbuf_t reader;

    mpack_tokbuf_init(&reader);
    return at->size > 0 && mpack_read(&reader, &at->bytes, &at->size, token) == MPACK_OK &&
           (!has_content(token) || token->length <= at->size);
}

static bool skip(struct metadata *at)
{
    for (uint64_t left = 1; left > 0; left--) {
        mpack_token_t token;

        if (!read_head(at, &token))
            return false;
        if (token.type == MPACK_TOKEN_ARRAY)
            left += token.length;
        else if (token.type == MPACK_TOKEN_MAP)
            left += 2 * (uint64_t)token.length;
        else if (has_content(&token))
            *at = (struct metadata){at->bytes + token.length, at->size - token.length};
    }
    return true;
}

bool code_metadata_is_whole(const char *bytes, size_t size)
{
    struct metadata head = {bytes, size};
    struct metadata all = head;
    mpack_token_t token;

    return read_head(&head, &token) && token.type == MPACK_TOKEN_MAP && skip(&all);
}

struct metadata metadata_field(struct metadata map, const char *key)
{
    mpack_token_t token;
    uint32_t left = read_head(&map, &token) && token.type == MPACK_TOKEN_MAP ? token.length : 0;

    for (; left > 0; left--) {
        bool wanted = metadata_text_is(map, key);

        if (!skip(&map))
            break;
        if (wanted)
            return map;
        if (!skip(&map))
            break;
    }
    return (struct metadata){0};
}

struct metadata_list metadata_list(struct metadata array)
{
    mpack_token_t token;
    bool is_array = read_head(&array, &token) && token.type == MPACK_TOKEN_ARRAY;

    return (struct metadata_list){.rest = array, .left = is_array ? token.length : 0};
}

bool metadata_next(struct metadata_list *list, struct metadata *element)
{
    if (list->left == 0)
        return false;
    list->left--;
    *element = list->rest;
    return skip(&list->rest);
}

bool metadata_number(struct metadata value, uint32_t *number)
{
    mpack_token_t token;

    if (!read_head(&value, &token))
        return false;
    if (token.type == MPACK_TOKEN_BOOLEAN)
        *number = mpack_unpack_boolean(token);
    else if (token.type == MPACK_TOKEN_UINT && mpack_unpack_uint(token) <= UINT32_MAX)
        *number = (uint32_t)mpack_unpack_uint(token);
    else
        return false;
    return true;
}

struct metadata metadata_text(struct metadata value)
{
    mpack_token_t token;

    if (!read_head(&value, &token) || token.type != MPACK_TOKEN_STR)
        return (struct metadata){.bytes = ""};
    return (struct metadata){value.bytes, token.length};
}

bool metadata_text_is(struct metadata value, const char *text)
{
    struct metadata found = metadata_text(value);

    return found.size == strlen(text) && memcmp(found.bytes, text, found.size) == 0;
}

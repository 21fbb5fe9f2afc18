#include "client/cli/history/stored_receipt.h"

#include "client/output/output.h"

static void *read_message(struct arena *arena, struct json_scanner *scanner, const ProtobufCMessageDescriptor *schema);

static bool read_field(struct arena *arena, struct json_scanner *scanner, const ProtobufCFieldDescriptor *field,
                       char *message)
{
    void *member = message + field->offset;
    struct json_span string;
    bool flag;

    if (field->quantifier_offset)
        *(protobuf_c_boolean *)(message + field->quantifier_offset) = true;
    switch (field->type) {
    case PROTOBUF_C_TYPE_STRING:
        string = json_string(scanner);
        if (string.start)
            json_unescape(string, *(char **)member = must(arena_alloc(arena, string.length + 1)));
        return string.start;
    case PROTOBUF_C_TYPE_UINT64:
        return json_number(scanner, member);
    case PROTOBUF_C_TYPE_BOOL:
        if (!json_flag(scanner, &flag))
            return false;
        *(protobuf_c_boolean *)member = flag;
        return true;
    case PROTOBUF_C_TYPE_MESSAGE:
        *(void **)member = read_message(arena, scanner, field->descriptor);
        return *(void **)member;
    default:
        return false;
    }
}

/* The daemon writes them in the schema's order, so the search starts after the last one found. -1 for none. */
static int find_field(const ProtobufCMessageDescriptor *schema, struct json_span key, int last)
{
    for (int count = (int)schema->n_fields, i = last + 1; i < last + 1 + count; i++)
        if (json_is(key, schema->fields[i < count ? i : i - count].name))
            return i < count ? i : i - count;
    return -1;
}

/* NULL where a field is damaged or a required one is missing, since a receipt that lost its shortfall would pass for
 * complete. */
static void *read_message(struct arena *arena, struct json_scanner *scanner, const ProtobufCMessageDescriptor *schema)
{
    char *message = must(arena_new_message(arena, schema));
    struct json_span key;
    uint64_t found = 0;

    if (!json_enter_object(scanner))
        return NULL;
    for (int index = -1; json_next_member(scanner, &key);) {
        index = find_field(schema, key, index);
        if (index < 0)
            json_skip(scanner);
        else if (read_field(arena, scanner, &schema->fields[index], message))
            found |= UINT64_C(1) << index;
        else
            return NULL;
    }
    for (unsigned i = 0; i < schema->n_fields; i++)
        if (schema->fields[i].label == PROTOBUF_C_LABEL_REQUIRED && !(found >> i & 1))
            return NULL;
    return message;
}

Wire__GpuReceipt *past_receipt(const struct past_gpu *gpu, struct arena *arena)
{
    if (!gpu->receipt.start)
        return NULL;

    struct json_scanner scanner = json_scan(gpu->receipt);
    return read_message(arena, &scanner, &wire__gpu_receipt__descriptor);
}

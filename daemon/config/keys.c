#include "daemon/config/keys.h"

#include "common/base/quantity.h"
#include "common/base/scope.h"
#include "daemon/config/cgroup_path.h"
#include "daemon/config/names.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define UNIT_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789:-_.\\@"

enum {
    COUNT_MAX = 1000000
};

static int refuse(const struct config_value *value, const char *valid, struct error *error)
{
    return error_set(error, -EINVAL, "%s=%s is not valid; write %s", value->key->name, value->text, valid);
}

static int find_word(const char *const *words, const char *text)
{
    for (int i = 0; words[i]; i++)
        if (strcasecmp(words[i], text) == 0)
            return i;
    return -1;
}

static int parse_switch(const struct config_value *value, void *field, struct error *error)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1", NULL};
    int index = find_word(words, value->text);

    if (index < 0)
        return refuse(value, "yes or no", error);
    *(bool *)field = index % 2;
    return 0;
}

static void print_switch(const struct config_key *key __attribute__((unused)), const void *field, FILE *out)
{
    (void)fputs(*(const bool *)field ? "yes" : "no", out);
}

/* For a switch that a section may leave unset, which is kept as a choice. */
static int parse_switch_choice(const struct config_value *value, void *field, struct error *error)
{
    bool on = false;
    int result = parse_switch(value, &on, error);

    *(int *)field = on;
    return result;
}

static int parse_choice(const struct config_value *value, void *field, struct error *error)
{
    const char *const *choices = value->key->choices;
    char valid[80] = "";

    *(int *)field = find_word(choices, value->text);
    if (*(int *)field >= 0)
        return 0;
    for (size_t i = 0; choices[i]; i++)
        TEXT_APPEND(valid, "%s%s", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    return refuse(value, valid, error);
}

static void print_choice(const struct config_key *key, const void *field, FILE *out)
{
    (void)fputs(key->choices[*(const int *)field], out);
}

static bool choice_is_unset(const void *field)
{
    return *(const int *)field == CONFIG_UNSET;
}

static int parse_duration(const struct config_value *value, void *field, struct error *error)
{
    const struct config_key *key = value->key;
    uint64_t *duration = field;
    char valid[120];

    if (duration_parse(value->text, duration) == 0 && *duration >= key->least &&
        (*duration != DURATION_FOREVER || key->may_be_unlimited))
        return 0;
    TEXT_FORMAT(valid, "a time%s with its unit, such as 30s, 90min or 1h30m%s", key->least ? " above 0" : "",
                key->may_be_unlimited ? ", or forever" : "");
    return refuse(value, valid, error);
}

struct scale {
    uint64_t worth;
    const char *name;
};

/* In the largest unit that loses nothing. The last scale is worth 1. */
static void print_exactly(uint64_t amount, const struct scale *scale, FILE *out)
{
    while (amount % scale->worth)
        scale++;
    (void)fprintf(out, "%" PRIu64 "%s", amount / scale->worth, amount ? scale->name : "");
}

static void print_duration(const struct config_key *key __attribute__((unused)), const void *field, FILE *out)
{
    static const struct scale scales[] = {{86400000, "d"}, {3600000, "h"}, {60000, "min"}, {1000, "s"}, {1, "ms"}};
    uint64_t duration = *(const uint64_t *)field;

    if (duration == DURATION_FOREVER)
        (void)fputs("forever", out);
    else
        print_exactly(duration, scales, out);
}

static bool duration_is_unset(const void *field)
{
    return *(const uint64_t *)field == CONFIG_UNSET_DURATION;
}

static int parse_size(const struct config_value *value, void *field, struct error *error)
{
    char valid[120];

    if (size_parse(value->text, field) == 0 && *(uint64_t *)field >= value->key->least)
        return 0;
    TEXT_FORMAT(valid, "a size of at least %s with its unit, such as 8M or 1GiB", size_format(value->key->least).text);
    return refuse(value, valid, error);
}

static void print_size(const struct config_key *key __attribute__((unused)), const void *field, FILE *out)
{
    static const struct scale scales[] = {{1 << 30, "G"}, {1 << 20, "M"}, {1 << 10, "K"}, {1, "B"}};

    print_exactly(*(const uint64_t *)field, scales, out);
}

static int parse_size_or_auto(const struct config_value *value, void *field, struct error *error)
{
    if (strcasecmp(value->text, "auto") == 0)
        return 0;
    int result = parse_size(value, field, error);
    return result < 0 ? error_set(error, result, "%s, or auto", error->text) : 0;
}

static void print_size_or_auto(const struct config_key *key, const void *field, FILE *out)
{
    if (*(const uint64_t *)field == 0)
        (void)fputs("auto", out);
    else
        print_size(key, field, out);
}

static int parse_count(const struct config_value *value, void *field, struct error *error)
{
    static const char *const unlimited[] = {"unlimited", "infinity", NULL};
    const struct config_key *key = value->key;
    char *end;
    unsigned long long count = strtoull(value->text, &end, 10);
    char valid[120];

    if (key->may_be_unlimited && find_word(unlimited, value->text) >= 0) {
        *(uint32_t *)field = UINT32_MAX;
        return 0;
    }
    if (isdigit((unsigned char)value->text[0]) && !*end && count >= key->least && count <= COUNT_MAX) {
        *(uint32_t *)field = (uint32_t)count;
        return 0;
    }
    TEXT_FORMAT(valid, "a whole number from %" PRIu64 " to %d%s", key->least, COUNT_MAX,
                key->may_be_unlimited ? ", or unlimited" : "");
    return refuse(value, valid, error);
}

static void print_count(const struct config_key *key __attribute__((unused)), const void *field, FILE *out)
{
    uint32_t count = *(const uint32_t *)field;

    if (count == UINT32_MAX)
        (void)fputs("unlimited", out);
    else
        (void)fprintf(out, "%u", count);
}

static bool count_is_unset(const void *field)
{
    return *(const uint32_t *)field == CONFIG_UNSET_COUNT;
}

/* Keeps `items` sorted and without repeats, so that two spellings of one list compare equal. */
static int add_to_set(void *items, size_t *count, const void *item, size_t size,
                      int (*compare)(const void *, const void *), struct error *error)
{
    if (bsearch(item, items, *count, size, compare))
        return 0;
    if (*count == CONFIG_LIST_MAX)
        return error_set(error, -E2BIG, "the list is too long; give at most %d names", CONFIG_LIST_MAX);
    memcpy((char *)items + *count * size, item, size);
    qsort(items, ++*count, size, compare);
    return 0;
}

static int compare_ids(const void *first, const void *second)
{
    uint32_t left = *(const uint32_t *)first;
    uint32_t right = *(const uint32_t *)second;

    return (left > right) - (left < right);
}

static int compare_names(const void *first, const void *second)
{
    return strcmp(first, second);
}

static int add_name(const struct config_value *value, void *field, const char *name, struct error *error)
{
    struct name_list *list = field;
    uint32_t index;
    int result = config_names_add(value->names, name, value->key->of_groups, &index, error);

    return result < 0 ? result : add_to_set(list->indices, &list->count, &index, sizeof(index), compare_ids, error);
}

static int parse_list(const struct config_value *value, void *field,
                      int (*add)(const struct config_value *, void *, const char *, struct error *),
                      struct error *error)
{
    char *rest = value->text;
    char *name;
    int result;

    if (value->was_quoted && config_list_is_one_name(rest, value->key->of_groups))
        return add(value, field, rest, error);
    while ((result = config_list_next(&rest, &name, error)) == 0 && name)
        if ((result = add(value, field, name, error)) < 0)
            break;
    return result;
}

static bool names_are_unset(const void *field)
{
    return ((const struct name_list *)field)->count == 0;
}

static int parse_names(const struct config_value *value, void *field, struct error *error)
{
    int result = parse_list(value, field, add_name, error);

    if (result == 0 && value->key->least && names_are_unset(field))
        return error_set(error, -EINVAL, "an empty %s= could mean nobody or everybody; write root, or remove the line",
                         value->key->name);
    return result;
}

/* The comma keeps one name in quotes from being read as a list in quotes. */
static void print_names(const struct config_names *names, const void *field, FILE *out)
{
    const struct name_list *list = field;
    const char *only = list->count == 1 ? config_name_text(names, list->indices[0]) : "";

    config_names_print(names, list->indices, list->count, out);
    if (strchr(only, ' ') ? !config_list_is_one_name(only, names->list[list->indices[0]].group) : only[0] == '\'')
        (void)fputc(',', out);
}

static int check_unit(const char *name, struct error *error)
{
    const char *suffix = config_unit_suffix(name);

    if (strlen(name) >= UNIT_NAME_SIZE)
        return error_set(error, -EINVAL, "the unit name \"%s\" is too long; the most is %d characters", name,
                         UNIT_NAME_SIZE - 1);
    if (name[strspn(name, UNIT_CHARACTERS)] || suffix == name || name[0] == '@' || suffix[-1] == '@')
        return error_set(
            error, -EINVAL,
            "\"%s\" is not the name of one unit; write it as ollama.service or job@1.service, or a cgroup as /lxc/101",
            name);
    if (strcmp(suffix, ".service") != 0 && strcmp(suffix, ".scope") != 0 && strcmp(suffix, ".slice") != 0)
        return error_set(error, -EINVAL,
                         "\"%s\" is no service, scope or slice; write it as systemctl does, in the same letter case",
                         name);
    return 0;
}

static int parse_partition(const struct config_value *value, void *field, struct error *error)
{
    return value->text[0] && partition_mode_parse(value->text, field) < 0
               ? refuse(value, PARTITION_MODE_EXAMPLES, error)
               : 0;
}

static void print_partition(const struct config_key *key __attribute__((unused)), const void *field, FILE *out)
{
    const struct partition_mode *mode = field;

    (void)fputs(compute_mode_name(mode->compute), out);
    if (mode->memory)
        (void)fprintf(out, "%sNPS%u", mode->compute ? "," : "", mode->memory);
}

static bool partition_is_unset(const void *field)
{
    const struct partition_mode *mode = field;

    return !mode->compute && !mode->memory;
}

static int parse_service(const struct config_value *value, void *field, struct error *error)
{
    char name[2 * UNIT_NAME_SIZE];

    if (!value->text[0])
        return 0;
    if (config_is_cgroup_path(value->text))
        return config_cgroup_path(value->text, field, error);
    TEXT_FORMAT(name, "%s%s", value->text, config_unit_suffix(value->text) ? "" : ".service");
    if (!config_unit_suffix(name) || strcasecmp(config_unit_suffix(name), ".service") != 0 ||
        strpbrk(name, CONFIG_LIST_SEPARATORS))
        return refuse(value, "one system service, such as ollama.service, or one cgroup, such as /lxc.payload.box",
                      error);
    int result = check_unit(name, error);
    if (result == 0)
        text_format(field, UNIT_NAME_SIZE, "%s", name);
    return result;
}

static int parse_program(const struct config_value *value, void *field, struct error *error)
{
    if (value->text[0] &&
        (value->text[0] != '/' || strlen(value->text) >= CONFIG_PATH_SIZE || strpbrk(value->text, " \t\"'\\$#;=%")))
        return refuse(value, "the full path of a program, with no arguments: put those in a script", error);
    text_format(field, CONFIG_PATH_SIZE, "%s", value->text);
    return 0;
}

static void print_text(const struct config_key *key __attribute__((unused)), const void *field, FILE *out)
{
    (void)fputs(field, out);
}

static bool text_is_unset(const void *field)
{
    return !*(const char *)field;
}

static int exempt_unit(struct exempt *exempt, const char *name, struct error *error)
{
    char unit[UNIT_NAME_SIZE] = {0};
    bool is_path = config_is_cgroup_path(name);
    int result = is_path ? config_cgroup_path(name, unit, error) : check_unit(name, error);

    if (result < 0)
        return result;
    if (!is_path)
        TEXT_FORMAT(unit, "%s", name);
    return add_to_set(exempt->units, &exempt->unit_count, unit, sizeof(unit), compare_names, error);
}

static int add_exemption(const struct config_value *value, void *field, const char *name, struct error *error)
{
    struct exempt *exempt = field;

    if (config_is_cgroup_path(name) || config_unit_suffix(name))
        return exempt_unit(exempt, name, error);
    return add_name(value, &exempt->users, name, error);
}

static int parse_exempt(const struct config_value *value, void *field, struct error *error)
{
    return parse_list(value, field, add_exemption, error);
}

static void print_exempt(const struct config_names *names, const void *field, FILE *out)
{
    const struct exempt *exempt = field;

    print_names(names, &exempt->users, out);
    for (size_t i = 0; i < exempt->unit_count; i++)
        (void)fprintf(out, "%s%s", i || exempt->users.count ? " " : "", exempt->units[i]);
}

static const struct config_type switch_type = {parse_switch, print_switch, NULL, NULL};
static const struct config_type choice_type = {parse_choice, print_choice, choice_is_unset, NULL};
static const struct config_type switch_choice_type = {parse_switch_choice, print_choice, choice_is_unset, NULL};
static const struct config_type duration_type = {parse_duration, print_duration, duration_is_unset, NULL};
static const struct config_type size_type = {parse_size, print_size, NULL, NULL};
static const struct config_type size_or_auto_type = {parse_size_or_auto, print_size_or_auto, NULL, NULL};
static const struct config_type count_type = {parse_count, print_count, count_is_unset, NULL};
static const struct config_type names_type = {parse_names, NULL, names_are_unset, print_names};
static const struct config_type partition_type = {parse_partition, print_partition, partition_is_unset, NULL};
static const struct config_type service_type = {parse_service, print_text, text_is_unset, NULL};
static const struct config_type program_type = {parse_program, print_text, text_is_unset, NULL};
static const struct config_type exempt_type = {parse_exempt, NULL, NULL, print_exempt};

static const char *const switches[] = {"no", "yes", NULL};
static const char *const modes[] = {[MODE_MANAGED] = "managed", [MODE_OPEN] = "open", [MODE_IGNORE] = "ignore", NULL};
static const char *const clean_rules[] = {[CLEAN_REQUIRED] = "required",
                                          [CLEAN_FIRMWARE] = "firmware",
                                          [CLEAN_BEST_EFFORT] = "best-effort",
                                          [CLEAN_OFF] = "off",
                                          NULL};
static const char *const isolation_rules[] = {
    [ISOLATION_AUTO] = "auto", [ISOLATION_ON] = "on", [ISOLATION_OFF] = "off", NULL};
static const char *const slicing_rules[] = {
    [SLICING_OFF] = "off", [SLICING_SOLID] = "solid", [SLICING_LIQUID] = "liquid", NULL};
static const char *const verify_rules[] = {
    [VERIFY_FIRST] = "first", [VERIFY_ALWAYS] = "always", [VERIFY_OFF] = "off", NULL};

#define FIELD(owner, member) offsetof(struct owner, member), sizeof(((struct owner *)0)->member)

const struct config_key config_daemon_keys[] = {
    {"Enforce", FIELD(config, enforce), .type = &switch_type},
    {"Clean", FIELD(config, clean), &choice_type, .choices = clean_rules},
    {"Isolation", FIELD(config, isolation), &choice_type, .choices = isolation_rules},
    {"Verify", FIELD(config, verify), &choice_type, .choices = verify_rules},
    {"Scheduler", FIELD(config, scheduler), &switch_choice_type, .choices = switches},
    {"Exempt", FIELD(config, exempt), .type = &exempt_type},
    {"AdminGroup", FIELD(config, admin_groups), &names_type, .of_groups = true},
    {"MaxGPUs", FIELD(config, limits.max_gpus), &count_type, .may_be_unlimited = true},
    {"MaxDuration", FIELD(config, limits.max_duration_ms), &duration_type, .least = 1, .may_be_unlimited = true},
    {"ReserveFor", FIELD(config, reserve_ms), &duration_type, .least = 1, .may_be_unlimited = true},
    {"MaxBookings", FIELD(config, max_bookings), &count_type, .may_be_unlimited = true},
    {"BookAhead", FIELD(config, book_ahead_ms), &duration_type, .least = 1, .may_be_unlimited = true},
    {"BookingLapse", FIELD(config, booking_lapse_ms), &duration_type, .least = 1, .may_be_unlimited = true},
    {"WarnBefore", FIELD(config, warn_ms), .type = &duration_type},
    {"ReclaimIdle", FIELD(config, reclaim_idle_ms), &duration_type, .least = 1, .may_be_unlimited = true},
    {"NotifyCommand", FIELD(config, notify_command), .type = &program_type},
    {"KillGrace", FIELD(config, kill_grace_ms), .type = &duration_type},
    {"HolderTimeout", FIELD(config, holder_timeout_ms), &duration_type, .least = 1},
    {"CleanTimeout", FIELD(config, clean_timeout_ms), &duration_type, .least = 1},
    {"MaxRetiredPages", FIELD(config, max_retired_pages), &count_type, .may_be_unlimited = true},
    {"HistorySize", FIELD(config, history_bytes), &size_type, .least = 16 << 10},
    {"MaxConnections", FIELD(config, connections_per_user), &count_type, .least = 1},
    {"MaxRequests", FIELD(config, requests_per_user), &count_type, .least = 1},
    {"MaxJobs", FIELD(config, jobs_per_user), &count_type, .least = 0},
    {"MaxBrokeredVRAM", FIELD(config, brokered_vram), &size_or_auto_type, .least = 1 << 20},
    {"MaxBrokeredHostMemory", FIELD(config, brokered_host_memory), &size_or_auto_type, .least = 4 << 20},
    {"MaxBrokeredQueues", FIELD(config, brokered_queues), &count_type, .least = 1},
    {"IgnoreGEMHandleFault", FIELD(config, ignore_handle_fault), .type = &switch_type},
    {"IgnoreUnbindFault", FIELD(config, ignore_unbind_fault), .type = &switch_type},
    {"DirectDoorbells", FIELD(config, direct_doorbells), .type = &switch_type},
    {"TimeSlicing", FIELD(config, slicing), &choice_type, .choices = slicing_rules},
    {"SliceLength", FIELD(config, slice_ms), &duration_type, .least = 1},
    {"SliceGrace", FIELD(config, slice_grace_ms), &duration_type, .least = 1},
    {"Weight", FIELD(config, limits.weight), &count_type, .least = 1},
    {0},
};
_Static_assert(COUNT_OF(config_daemon_keys) <= CONFIG_KEYS_MAX, "raise CONFIG_KEYS_MAX");

const struct config_key config_gpu_keys[] = {
    {"Mode", FIELD(gpu_section, mode), &choice_type, .choices = modes},
    {"Clean", FIELD(gpu_section, clean), &choice_type, .choices = clean_rules},
    {"Isolation", FIELD(gpu_section, isolation), &choice_type, .choices = isolation_rules},
    {"Partition", FIELD(gpu_section, partition), .type = &partition_type},
    {"Verify", FIELD(gpu_section, verify), &choice_type, .choices = verify_rules},
    {"Scheduler", FIELD(gpu_section, scheduler), &switch_choice_type, .choices = switches},
    {"TimeSlicing", FIELD(gpu_section, slicing), &choice_type, .choices = slicing_rules},
    {"Service", FIELD(gpu_section, service), .type = &service_type},
    {"AllowUsers", FIELD(gpu_section, users), &names_type, .least = 1},
    {"AllowGroups", FIELD(gpu_section, groups), &names_type, .least = 1, .of_groups = true},
    {0},
};

const struct config_key config_limits_keys[] = {
    {"MaxGPUs", FIELD(user_limits, max_gpus), &count_type, .may_be_unlimited = true},
    {"MaxDuration", FIELD(user_limits, max_duration_ms), &duration_type, .least = 1, .may_be_unlimited = true},
    {"Weight", FIELD(user_limits, weight), &count_type, .least = 1},
    {0},
};

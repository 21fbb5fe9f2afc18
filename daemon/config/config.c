/* What a configuration means for a GPU or a user. */
#include "daemon/config/config.h"

#include "common/base/quantity.h"

#include <string.h>

#define SECOND UINT64_C(1000)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)

static const struct user_limits no_limits = {.max_gpus = UINT32_MAX, .max_duration_ms = DURATION_FOREVER, .weight = 1};

void config_defaults(struct config *config)
{
    memset(config, 0, sizeof(*config));
    config->enforce = true;
    config->exempt.users.count = 1;
    config_names_add(&config->names, "root", false, config->exempt.users.indices, &(struct error){0});
    config->kill_grace_ms = 10 * SECOND;
    config->holder_timeout_ms = 2 * MINUTE;
    config->clean_timeout_ms = 30 * SECOND;
    config->reserve_ms = 8 * HOUR;
    config->max_bookings = 10;
    config->max_retired_pages =
        128; /* the default of Linux 7.3's amdgpu_ras_validate_threshold for an MI200 or MI300 */
    config->book_ahead_ms = HOUR * 24 * 30;
    config->booking_lapse_ms = HOUR / 2;
    config->warn_ms = 10 * MINUTE;
    config->reclaim_idle_ms = DURATION_FOREVER;
    config->history_bytes = 1 << 30;
    config->connections_per_user = 1024;
    config->requests_per_user = 512;
    config->jobs_per_user = 5000;
    config->brokered_queues = 8;
    config->direct_doorbells = true;
    config->slice_ms = 4 * SECOND;
    config->slice_grace_ms = 20 * SECOND;
    config->clean = CLEAN_REQUIRED;
    config->isolation = ISOLATION_AUTO;
    config->verify = VERIFY_FIRST;
    config->limits = no_limits;
}

static const struct gpu_section *find_gpu(const struct config *config, const char *pci)
{
    for (size_t i = 0; i < config->gpu_count; i++)
        if (strcmp(config->gpus[i].pci, pci) == 0)
            return &config->gpus[i];
    return NULL;
}

void config_gpu_settings(const struct config *config, const char *pci, bool open_by_default,
                         struct gpu_settings *settings)
{
    const struct gpu_section *section = find_gpu(config, pci);

    *settings = (struct gpu_settings){
        .mode = open_by_default ? MODE_OPEN : MODE_MANAGED,
        .clean = (enum clean_rule)config->clean,
        .isolation = (enum isolation_rule)config->isolation,
        .verify = (enum verify_rule)config->verify,
        .scheduler = config->scheduler,
        .slicing = (enum slicing_rule)config->slicing,
    };
    if (!section)
        return;
    if (section->mode != CONFIG_UNSET)
        settings->mode = (enum gpu_mode)section->mode;
    if (section->clean != CONFIG_UNSET)
        settings->clean = (enum clean_rule)section->clean;
    if (section->isolation != CONFIG_UNSET)
        settings->isolation = (enum isolation_rule)section->isolation;
    settings->partition = section->partition;
    if (section->verify != CONFIG_UNSET)
        settings->verify = (enum verify_rule)section->verify;
    if (section->scheduler != CONFIG_UNSET)
        settings->scheduler = section->scheduler;
    if (section->slicing != CONFIG_UNSET)
        settings->slicing = (enum slicing_rule)section->slicing;
    memcpy(settings->service, section->service, sizeof(settings->service));
}

const char *config_gpu_section(const struct config *config, size_t index)
{
    return index < config->gpu_count ? config->gpus[index].pci : NULL;
}

static bool is_named(const struct config *config, uint32_t index, uint32_t id)
{
    return config_name_has_id(&config->names.list[index]) && config->names.list[index].id == id;
}

static bool is_listed(const struct config *config, const struct name_list *list, uint32_t id)
{
    for (size_t i = 0; i < list->count; i++)
        if (is_named(config, list->indices[i], id))
            return true;
    return false;
}

size_t config_exempt_users(const struct config *config, uid_t uids[CONFIG_LIST_MAX])
{
    size_t count = 0;

    for (size_t i = 0; i < config->exempt.users.count; i++) {
        const struct config_name *name = &config->names.list[config->exempt.users.indices[i]];
        if (config_name_has_id(name))
            uids[count++] = name->id;
    }
    return count;
}

static bool is_member(const struct config *config, const struct credentials *who, uint32_t group_index)
{
    for (size_t i = 0; i < who->group_count; i++)
        if (is_named(config, group_index, who->groups[i]))
            return true;
    return false;
}

static bool is_member_of_any(const struct config *config, const struct credentials *who, const struct name_list *groups)
{
    for (size_t i = 0; i < groups->count; i++)
        if (is_member(config, who, groups->indices[i]))
            return true;
    return false;
}

static bool is_for_group(const struct config *config, const struct limits_section *section)
{
    return config->names.list[section->name].group;
}

bool config_limits_groups(const struct config *config)
{
    for (size_t i = 0; i < config->limits_count; i++)
        if (is_for_group(config, &config->limits_sections[i]))
            return true;
    return false;
}

bool config_is_admin(const struct config *config, const struct credentials *who)
{
    return who->uid == 0 || is_member_of_any(config, who, &config->admin_groups);
}

bool config_allows_gpu(const struct config *config, const struct credentials *who, const char *pci)
{
    const struct gpu_section *section = find_gpu(config, pci);

    if (who->uid == 0 || !section || (section->users.count == 0 && section->groups.count == 0))
        return true;
    return is_listed(config, &section->users, who->uid) || is_member_of_any(config, who, &section->groups);
}

static bool names_group(const struct config *config, gid_t group)
{
    for (size_t i = 0; i < config->gpu_count; i++)
        if (is_listed(config, &config->gpus[i].groups, group))
            return true;
    for (size_t i = 0; i < config->limits_count; i++)
        if (is_for_group(config, &config->limits_sections[i]) &&
            is_named(config, config->limits_sections[i].name, group))
            return true;
    return false;
}

void config_copy_groups(const struct config *config, const struct credentials *who, gid_t *copy)
{
    for (size_t i = 0; i < who->group_count; i++)
        if (names_group(config, who->groups[i]))
            *copy++ = who->groups[i];
    for (size_t i = 0; i < who->group_count; i++)
        if (!names_group(config, who->groups[i]))
            *copy++ = who->groups[i];
}

static void widen(struct user_limits *limits, const struct user_limits *other)
{
    if (other->max_gpus != CONFIG_UNSET_COUNT &&
        (limits->max_gpus == CONFIG_UNSET_COUNT || other->max_gpus > limits->max_gpus))
        limits->max_gpus = other->max_gpus;
    if (other->max_duration_ms != CONFIG_UNSET_DURATION &&
        (limits->max_duration_ms == CONFIG_UNSET_DURATION || other->max_duration_ms > limits->max_duration_ms))
        limits->max_duration_ms = other->max_duration_ms;
    if (other->weight != CONFIG_UNSET_COUNT && (limits->weight == CONFIG_UNSET_COUNT || other->weight > limits->weight))
        limits->weight = other->weight;
}

static void fill_gaps(struct user_limits *limits, const struct user_limits *fallback)
{
    if (limits->max_gpus == CONFIG_UNSET_COUNT)
        limits->max_gpus = fallback->max_gpus;
    if (limits->max_duration_ms == CONFIG_UNSET_DURATION)
        limits->max_duration_ms = fallback->max_duration_ms;
    if (limits->weight == CONFIG_UNSET_COUNT)
        limits->weight = fallback->weight;
}

static struct user_limits combine(const struct config *config, struct user_limits own, struct user_limits of_groups)
{
    fill_gaps(&own, &of_groups);
    fill_gaps(&own, &config->limits);
    return own;
}

static void narrow(struct user_limits *limits, struct user_limits other)
{
    if (other.max_gpus < limits->max_gpus)
        limits->max_gpus = other.max_gpus;
    if (other.max_duration_ms < limits->max_duration_ms)
        limits->max_duration_ms = other.max_duration_ms;
    if (other.weight < limits->weight)
        limits->weight = other.weight;
}

struct user_limits config_user_limits(const struct config *config, const struct credentials *who, unsigned doubts)
{
    const struct limits_section *end = config->limits_sections + config->limits_count;
    struct user_limits own = CONFIG_UNSET_LIMITS;
    struct user_limits of_groups = own;

    if (who->uid == 0)
        return (struct user_limits){no_limits.max_gpus, no_limits.max_duration_ms, config->limits.weight};
    for (const struct limits_section *section = config->limits_sections; section < end; section++) {
        if (is_for_group(config, section) && is_member(config, who, section->name))
            widen(&of_groups, &section->limits);
        else if (!is_for_group(config, section) && is_named(config, section->name, who->uid))
            fill_gaps(&own, &section->limits);
    }
    struct user_limits limits = combine(config, own, of_groups);
    for (const struct limits_section *section = config->limits_sections; section < end; section++) {
        bool unresolved = !config_name_has_id(&config->names.list[section->name]);
        struct user_limits with_group = of_groups;

        widen(&with_group, &section->limits);
        if (!is_for_group(config, section) && unresolved && (doubts & DOUBT_USER))
            narrow(&limits, combine(config, section->limits, of_groups));
        if (is_for_group(config, section) && (doubts & (unresolved ? DOUBT_GROUPS | DOUBT_GROUP_NAMES : DOUBT_GROUPS)))
            narrow(&limits, combine(config, own, with_group));
    }
    return limits;
}

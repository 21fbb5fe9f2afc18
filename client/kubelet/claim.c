#include "client/kubelet/claim.h"

#include "client/container/document.h"
#include "client/kubelet/names.h"
#include "client/kubelet/options.h"
#include "client/output/output.h"
#include "client/output/power_names.h"

#include <errno.h>
#include <json-c/linkhash.h>
#include <string.h>

static bool has_text(json_object *parent, const char *key, const char *text)
{
    const char *value = member_text(parent, key);

    return value && strcmp(value, text) == 0;
}

json_object *claim_reserved_for(json_object *document)
{
    return member(member(document, "status", json_type_object), "reservedFor", json_type_array);
}

bool claim_has_uid(json_object *document, const char *uid)
{
    return has_text(member(document, "metadata", json_type_object), "uid", uid);
}

const char *claim_main_request(const struct claim_device *device)
{
    return format("%.*s", (int)strcspn(device->request, "/"), device->request);
}

static int read_devices(json_object *results, struct claim *claim, struct error *error)
{
    for (size_t i = 0; i < list_length(results); i++) {
        json_object *result = json_object_array_get_idx(results, i);
        struct claim_device device = {.name = member_text(result, "device"),
                                      .pool = member_text(result, "pool"),
                                      .request = member_text(result, "request"),
                                      .admin_access =
                                          json_object_get_boolean(member(result, "adminAccess", json_type_boolean))};

        if (!has_text(result, "driver", DRIVER_NAME))
            continue;
        if (!is_device_name(device.name) || !device.pool || !device.request || claim->device_count == CLAIM_DEVICES_MAX)
            return error_set(error, -EBADMSG, "result %zu of claim %s is not valid: make the claim anew", i,
                             claim->name);
        claim->devices[claim->device_count++] = device;
    }
    if (claim->device_count == 0)
        return error_set(error, -ENODEV, "claim %s has been allocated no device of " DRIVER_NAME ": make the pod anew",
                         claim->name);
    return 0;
}

/* A configuration that names no request is for all of them. */
static bool applies(json_object *config, const struct claim *claim)
{
    json_object *requests = member(config, "requests", json_type_array);

    for (size_t i = 0; i < list_length(requests); i++)
        for (size_t j = 0; j < claim->device_count; j++)
            if (strcmp(list_text(requests, i), claim->devices[j].request) == 0 ||
                strcmp(list_text(requests, i), claim_main_request(&claim->devices[j])) == 0)
                return true;
    return list_length(requests) == 0;
}

static int read_parameters(json_object *parameters, const struct claim *claim, enum gpuvalet_power *power,
                           struct error *error)
{
    json_object_object_foreach(parameters, key, value)
    {
        const char *word = value ? json_object_get_string(value) : "null";
        enum gpuvalet_power level = power_level_named(word);

        if (strcmp(key, "apiVersion") == 0 || strcmp(key, "kind") == 0)
            continue;
        if (strcmp(key, "power") != 0)
            return error_set(error, -EINVAL, "claim %s has the parameter '%.40s', but the only one is 'power'",
                             claim->name, key);
        if (level == GPUVALET_POWER_NONE)
            return error_set(error, -EINVAL, "claim %s: power takes standard, min_sclk, min_mclk or peak, not '%.40s'",
                             claim->name, word);
        if (*power != GPUVALET_POWER_NONE && *power != level)
            return error_set(error, -EINVAL, "claim %s asks for two power levels: use one claim for each", claim->name);
        *power = level;
    }
    return 0;
}

/* The claim's own configuration goes before its class's. */
static int read_power(json_object *configs, struct claim *claim, struct error *error)
{
    enum gpuvalet_power of_class = GPUVALET_POWER_NONE;
    int r = 0;

    for (size_t i = 0; r == 0 && i < list_length(configs); i++) {
        json_object *config = json_object_array_get_idx(configs, i);
        json_object *opaque = member(config, "opaque", json_type_object);
        json_object *parameters = member(opaque, "parameters", json_type_object);

        if (parameters && has_text(opaque, "driver", DRIVER_NAME) && applies(config, claim))
            r = read_parameters(parameters, claim, has_text(config, "source", "FromClass") ? &of_class : &claim->power,
                                error);
    }
    if (claim->power == GPUVALET_POWER_NONE)
        claim->power = of_class;
    return r;
}

int claim_read(json_object *document, struct claim *claim, struct error *error)
{
    json_object *metadata = member(document, "metadata", json_type_object);
    json_object *allocation = member(member(document, "status", json_type_object), "allocation", json_type_object);
    json_object *devices = member(allocation, "devices", json_type_object);

    *claim = (struct claim){.kube_namespace = member_text(metadata, "namespace"),
                            .name = member_text(metadata, "name"),
                            .uid = member_text(metadata, "uid")};
    if (!is_namespace(claim->kube_namespace) || !is_object_name(claim->name) || !is_uid(claim->uid))
        return error_set(error, -EBADMSG, "a claim has no valid namespace, name or UID: make it anew");
    int r = read_devices(member(devices, "results", json_type_array), claim, error);
    return r < 0 ? r : read_power(member(devices, "config", json_type_array), claim, error);
}

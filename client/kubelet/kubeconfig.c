#include "client/kubelet/kubeconfig.h"

#include "client/output/output.h"
#include "common/base/scope.h"

#include <string.h>
#include <yaml.h>

enum {
    KUBECONFIG_MAX = 256 << 10
};

struct file {
    const char *path;
    yaml_document_t document;
};

static const char *scalar(const yaml_node_t *node)
{
    return node && node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : "";
}

/* kubectl writes what is unset as "" or null. Both give NULL, as does a NULL mapping. */
static yaml_node_t *value_of(struct file *file, const yaml_node_t *mapping, const char *key)
{
    if (!mapping || mapping->type != YAML_MAPPING_NODE)
        return NULL;
    for (yaml_node_pair_t *pair = mapping->data.mapping.pairs.start; pair < mapping->data.mapping.pairs.top; pair++) {
        yaml_node_t *value = yaml_document_get_node(&file->document, pair->value);
        bool is_null = strcmp(scalar(value), "null") == 0 && value->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;

        if (strcmp(scalar(yaml_document_get_node(&file->document, pair->key)), key) == 0)
            return is_null || (value->type == YAML_SCALAR_NODE && !*scalar(value)) ? NULL : value;
    }
    return NULL;
}

static const char *text_of(struct file *file, const yaml_node_t *mapping, const char *key)
{
    const char *text = scalar(value_of(file, mapping, key));

    return *text ? format("%s", text) : NULL;
}

/* A relative path starts from the file's directory. */
static const char *path_of(struct file *file, const yaml_node_t *mapping, const char *key)
{
    const char *path = text_of(file, mapping, key);
    const char *slash = strrchr(file->path, '/');

    return path && path[0] != '/' && slash ? format("%.*s/%s", (int)(slash - file->path), file->path, path) : path;
}

static struct credential credential_of(struct file *file, const yaml_node_t *mapping, const char *key)
{
    const char *base64 = text_of(file, mapping, format("%s-data", key));

    return (struct credential){.base64 = base64, .path = base64 ? NULL : path_of(file, mapping, key)};
}

/* The "cluster" of the item of "clusters" that has this name, and likewise for contexts and users. */
static yaml_node_t *entry_named(struct file *file, const char *kind, const char *name)
{
    yaml_node_t *list = value_of(file, yaml_document_get_root_node(&file->document), format("%ss", kind));

    if (!name || !list || list->type != YAML_SEQUENCE_NODE)
        return NULL;
    for (yaml_node_item_t *item = list->data.sequence.items.start; item < list->data.sequence.items.top; item++) {
        yaml_node_t *entry = yaml_document_get_node(&file->document, *item);

        if (strcmp(scalar(value_of(file, entry, "name")), name) == 0)
            return value_of(file, entry, kind);
    }
    return NULL;
}

/* To pass over one of these would ask another server, or as another user, than the admin meant. */
static const char *unsupported_key(struct file *file, const yaml_node_t *cluster, const yaml_node_t *user)
{
    static const char *const keys[] = {"exec", "auth-provider", "username", "as", "proxy-url", "tls-server-name"};

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (value_of(file, cluster, keys[i]) || value_of(file, user, keys[i]))
            return keys[i];
    if (strcasecmp(scalar(value_of(file, cluster, "insecure-skip-tls-verify")), "true") == 0)
        return "insecure-skip-tls-verify";
    return NULL;
}

static int read_context(struct file *file, struct kubeconfig *config, struct error *error)
{
    const char *current = text_of(file, yaml_document_get_root_node(&file->document), "current-context");
    yaml_node_t *context = entry_named(file, "context", current);
    yaml_node_t *cluster = entry_named(file, "cluster", text_of(file, context, "cluster"));
    yaml_node_t *user = entry_named(file, "user", text_of(file, context, "user"));
    const char *unsupported = unsupported_key(file, cluster, user);

    *config = (struct kubeconfig){.server = text_of(file, cluster, "server"),
                                  .authority = credential_of(file, cluster, "certificate-authority"),
                                  .certificate = credential_of(file, user, "client-certificate"),
                                  .key = credential_of(file, user, "client-key"),
                                  .token = text_of(file, user, "token"),
                                  .token_file = path_of(file, user, "tokenFile")};
    if (!context)
        return error_set(error, -EINVAL, "%s has no current context: run `kubectl config use-context` on it",
                         file->path);
    if (!cluster || !user)
        return error_set(error, -EINVAL, "%s lacks the %s that its context '%s' names: add it", file->path,
                         cluster ? "user" : "cluster", current);
    if (unsupported)
        return error_set(error, -EINVAL,
                         "%s has '%s', which is not supported: give the server's certificate authority, and a token "
                         "or a client certificate",
                         file->path, unsupported);
    if (!config->server || strncasecmp(config->server, "https://", strlen("https://")) != 0)
        return error_set(error, -EINVAL, "%s needs a server that begins with https://", file->path);
    if (!config->token && !config->token_file && !config->certificate.path && !config->certificate.base64)
        return error_set(error, -EINVAL, "%s gives its user no token, tokenFile or client-certificate: add one",
                         file->path);
    return 0;
}

int kubeconfig_load(const char *path, struct kubeconfig *config, struct error *error)
{
    AUTO_FCLOSE FILE *stream = fopen(path, "re");
    AUTO_FREE unsigned char *bytes = must(malloc(KUBECONFIG_MAX + 1));
    size_t size = stream ? fread(bytes, 1, KUBECONFIG_MAX + 1, stream) : 0;
    struct file file = {.path = path};
    yaml_parser_t parser;
    int r;

    if (!stream || ferror(stream))
        return error_set(error, -errno, "cannot read %s: %m. Give --kubeconfig, or --no-dra to do without it", path);
    if (size > KUBECONFIG_MAX)
        return error_set(error, -EFBIG, "%s is over the limit of 256 KiB: cut it with `kubectl config view --minify`",
                         path);
    must(yaml_parser_initialize(&parser) ? &parser : NULL);
    yaml_parser_set_input_string(&parser, bytes, size);
    if (yaml_parser_load(&parser, &file.document)) {
        r = read_context(&file, config, error);
        yaml_document_delete(&file.document);
    } else {
        r = error_set(error, -EINVAL, "%s is not YAML: line %zu: %s", path, parser.problem_mark.line + 1,
                      parser.problem ? parser.problem : "out of memory");
    }
    yaml_parser_delete(&parser);
    return r;
}

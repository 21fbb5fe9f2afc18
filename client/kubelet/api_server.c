#include "client/kubelet/api_server.h"

#include "client/container/document.h"
#include "client/kubelet/kubeconfig.h"
#include "client/output/output.h"
#include "common/base/file.h"
#include "common/base/scope.h"

#include <curl/curl.h>
#include <resolv.h>
#include <string.h>
#include <sys/mman.h>

enum {
    REPLY_MAX = 4 << 20,
    REQUEST_SECONDS = 10,
    WATCH_SECONDS = 300,
    TOKEN_SIZE = 16384
};

struct exchange {
    const char *method, *path;
    json_object *body;
    bool watch; /* it ends at the first event */
    CURL *curl;
    struct curl_slist *headers;
    int credentials[3];
    size_t credential_count;
    int reply; /* a file in memory */
    size_t reply_size;
    long status;
};

static size_t on_reply(char *bytes, size_t one, size_t size, void *context)
{
    struct exchange *exchange = context;

    (void)one;
    curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    exchange->reply_size += size;
    if (exchange->reply_size > REPLY_MAX || (exchange->watch && exchange->status == 200))
        return 0;
    return write(exchange->reply, bytes, size) == (ssize_t)size ? size : 0;
}

/* Before version 7.77, libcurl takes a certificate authority only from a file. */
static int set_credential(struct exchange *exchange, CURLoption option, const struct credential *credential)
{
    if (!credential->base64) {
        if (credential->path)
            curl_easy_setopt(exchange->curl, option, credential->path);
        return 0;
    }
    size_t room = strlen(credential->base64) + 1;
    AUTO_FREE unsigned char *bytes = must(malloc(room));
    int size = b64_pton(credential->base64, bytes, room);
    if (size < 0)
        return -EINVAL;
    int fd = memfd_create("credential", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;
    exchange->credentials[exchange->credential_count++] = fd;
    curl_easy_setopt(exchange->curl, option, format("/proc/self/fd/%d", fd));
    return write(fd, bytes, (size_t)size) == size ? 0 : -ENOSPC;
}

static void add_header(struct exchange *exchange, const char *header)
{
    exchange->headers = must(curl_slist_append(exchange->headers, header));
}

static int set_identity(struct exchange *exchange, const char *path, const struct kubeconfig *config,
                        struct error *error)
{
    char token[TOKEN_SIZE] = "";
    int r = set_credential(exchange, CURLOPT_CAINFO, &config->authority);

    r = r < 0 ? r : set_credential(exchange, CURLOPT_SSLCERT, &config->certificate);
    r = r < 0 ? r : set_credential(exchange, CURLOPT_SSLKEY, &config->key);
    if (r < 0)
        return error_set(error, r, "cannot decode a certificate or key in %s: %m. Each -data value is base64", path);
    if (config->authority.path || config->authority.base64)
        curl_easy_setopt(exchange->curl, CURLOPT_CAPATH, NULL); /* trust no other authority */
    if (config->token)
        TEXT_FORMAT(token, "%s", config->token);
    if (config->token_file && (r = (int)file_read(token, sizeof(token), "%s", config->token_file)) < 0)
        return error_set(error, r, "cannot read %s, the tokenFile of %s: %m", config->token_file, path);
    token[strcspn(token, "\r\n")] = '\0';
    if (token[0])
        add_header(exchange, format("Authorization: Bearer %s", token));
    return 0;
}

static int perform(struct exchange *exchange, const char *server, struct error *error)
{
    CURL *curl = exchange->curl;
    char problem[CURL_ERROR_SIZE] = "";
    int length = (int)strlen(server);

    while (server[length - 1] == '/')
        length--;
    add_header(exchange, "Content-Type: application/json");
    add_header(exchange, "Accept: application/json");
    curl_easy_setopt(curl, CURLOPT_URL, format("%.*s%s", length, server, exchange->path));
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, exchange->method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, exchange->headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "gpuvalet-kubelet/" GPUVALET_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)REQUEST_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)(REQUEST_SECONDS + (exchange->watch ? WATCH_SECONDS : 0)));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_reply);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    if (exchange->body)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, must((void *)json_object_to_json_string(exchange->body)));

    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    if (exchange->watch && exchange->status == 200)
        return 0;
    if (exchange->reply_size > REPLY_MAX)
        return error_set(error, -EFBIG, "the reply of %s to %s %s is over the limit of 4 MiB", server, exchange->method,
                         exchange->path);
    if (code == CURLE_OPERATION_TIMEDOUT)
        return error_set(error, -ETIMEDOUT, "the API server at %s did not answer in %d s", server, REQUEST_SECONDS);
    /* The details of a failed connection hold its duration, which would make each attempt a new line in the log. */
    if (code != CURLE_OK)
        return error_set(error, -EIO, "cannot ask the API server at %s: %s", server,
                         problem[0] && code != CURLE_COULDNT_CONNECT ? problem : curl_easy_strerror(code));
    return 0;
}

static int read_reply(const struct exchange *exchange, json_object **reply, struct error *error)
{
    const char *problem = NULL;

    if (exchange->status / 100 == 2 && !reply)
        return 0;
    lseek(exchange->reply, 0, SEEK_SET);
    json_object *document = document_read(exchange->reply, "the API server's reply", &problem);
    if (exchange->status / 100 == 2) {
        *reply = document;
        return document ? 0 : error_set(error, -EBADMSG, "%s", problem);
    }
    const char *message = member_text(document, "message");
    const char *advice = exchange->status == 401   ? ". Renew the kubeconfig's credentials"
                         : exchange->status == 403 ? ". See ACCESS in gpuvalet-kubelet(8)"
                                                   : "";
    int r = exchange->status == 404 ? -ENOENT : exchange->status == 403 ? -EACCES : -EIO;
    error_set(error, r, "the API server answered %ld to %s %.*s: %.280s%s", exchange->status, exchange->method,
              (int)strcspn(exchange->path, "?"), exchange->path, message ? message : "no reason given", advice);
    json_object_put(document);
    return r;
}

static int exchange_run(const struct options *options, struct exchange *exchange, json_object **reply,
                        struct error *error)
{
    AUTO_CLOSE int file = memfd_create("reply", MFD_CLOEXEC);
    struct kubeconfig config;

    if (file < 0)
        return error_set(error, -EIO, "cannot make a buffer for the API server's reply: %s", strerror(errno));
    exchange->reply = file;
    exchange->curl = must(curl_easy_init());
    int r = kubeconfig_load(options->kubeconfig, &config, error);
    r = r < 0 ? r : set_identity(exchange, options->kubeconfig, &config, error);
    /* A caller must not take a missing file for a missing object. */
    r = r < 0 ? -EINVAL : perform(exchange, config.server, error);
    r = r < 0 ? r : read_reply(exchange, reply, error);
    curl_easy_cleanup(exchange->curl);
    curl_slist_free_all(exchange->headers);
    for (size_t i = 0; i < exchange->credential_count; i++)
        close(exchange->credentials[i]);
    return r;
}

int api_request(const struct options *options, const char *method, const char *path, json_object *body,
                json_object **reply, struct error *error)
{
    return exchange_run(options, &(struct exchange){.method = method, .path = path, .body = body}, reply, error);
}

int api_wait_for_change(const struct options *options, const char *path, json_object *list, struct error *error)
{
    const char *version = member_text(member(list, "metadata", json_type_object), "resourceVersion");
    char *escaped = must(curl_easy_escape(NULL, version ? version : "", 0));

    path = format("%s&watch=true&timeoutSeconds=%d&resourceVersion=%s", path, WATCH_SECONDS, escaped);
    curl_free(escaped);
    return exchange_run(options, &(struct exchange){.method = "GET", .path = path, .watch = true}, NULL, error);
}

/* Posts HTTP requests with libcurl. */
#include "server/journal/etcd/transport.h"

static size_t on_data(char *data, size_t size, size_t count, void *argument)
{
    struct batch *answer = argument;
    batch_append(answer, data, size * count);
    return answer->incomplete ? 0 : size * count;
}

static int on_progress(void *argument, curl_off_t to_receive, curl_off_t received,
                       curl_off_t to_send, curl_off_t sent)
{
    (void)to_receive;
    (void)received;
    (void)to_send;
    (void)sent;
    return atomic_load(((struct http_transport *)argument)->stop);
}

#define SET(option, value)                                                                         \
    (transport->curl->easy_setopt(transport->handle, option, value) == CURLE_OK)

static bool open_handle(struct http_transport *transport)
{
    const struct etcd_config *config = transport->config;
    transport->handle = transport->curl->easy_init();
    /* A site's http_proxy is meant for the internet. */
    return transport->handle != NULL && SET(CURLOPT_PROXY, "") && SET(CURLOPT_NOSIGNAL, 1L) &&
           SET(CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
           SET(CURLOPT_DNS_CACHE_TIMEOUT, 0L) && SET(CURLOPT_ERRORBUFFER, transport->error) &&
           SET(CURLOPT_WRITEFUNCTION, on_data) && SET(CURLOPT_NOPROGRESS, 0L) &&
           SET(CURLOPT_XFERINFOFUNCTION, on_progress) && SET(CURLOPT_XFERINFODATA, transport) &&
           SET(CURLOPT_SSLCERT, config->cert_file) && SET(CURLOPT_SSLKEY, config->key_file) &&
           (config->ca_file == NULL ||
            (SET(CURLOPT_CAINFO, config->ca_file) && SET(CURLOPT_CAPATH, (char *)NULL)));
}

static bool add_header(const struct http_transport *transport, struct curl_slist **headers,
                       const char *line)
{
    struct curl_slist *longer = transport->curl->slist_append(*headers, line);
    *headers = longer != NULL ? longer : *headers;
    return longer != NULL;
}

static bool prepare(struct http_transport *transport, struct http_post *post,
                    struct curl_slist **headers)
{
    struct text authorization = {0};
    text_add(&authorization, "Authorization: %s", post->token != NULL ? post->token : "");
    /* With `hasleader`, a member that is cut off says so instead of keeping us waiting. */
    return add_header(transport, headers, "Grpc-Metadata-hasleader: true") &&
           add_header(transport, headers, "Content-Type: application/json") &&
           add_header(transport, headers, "Expect:") &&
           (post->token == NULL || add_header(transport, headers, authorization.chars)) &&
           SET(CURLOPT_HTTPHEADER, *headers) && SET(CURLOPT_URL, post->url) &&
           SET(CURLOPT_POSTFIELDS, post->body) && SET(CURLOPT_WRITEDATA, &post->answer) &&
           SET(CURLOPT_CONNECTTIMEOUT_MS, (long)post->connect_ms) &&
           SET(CURLOPT_TIMEOUT_MS, (long)post->timeout_ms);
}

static enum post_result classify(CURLcode code, const char *message)
{
    switch (code) {
    case CURLE_OK:
        return POST_ANSWERED;
    case CURLE_OPERATION_TIMEDOUT:
        return POST_TIMED_OUT;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CERTPROBLEM:
    case CURLE_SSL_CACERT_BADFILE:
        return POST_DISTRUSTED;
    default:
        /* In TLS 1.3, the other side's refusal comes as an alert after the handshake. */
        return strstr(message, " alert ") != NULL ? POST_DISTRUSTED : POST_FAILED;
    }
}

void http_transport_send(struct http_transport *transport, struct http_post *post)
{
    const struct libcurl *curl = transport->curl;
    struct curl_slist *headers = NULL;
    transport->error[0] = '\0';
    bool ready =
        (transport->handle != NULL || open_handle(transport)) && prepare(transport, post, &headers);
    CURLcode code = ready ? curl->easy_perform(transport->handle) : CURLE_OUT_OF_MEMORY;
    const char *message =
        transport->error[0] != '\0' ? transport->error : curl->easy_strerror(code);
    post->result = classify(code, message);
    if (code == CURLE_OK) {
        curl->easy_getinfo(transport->handle, CURLINFO_RESPONSE_CODE, &post->status);
    } else {
        /* libcurl's long message has the time taken, so the log would not see that it repeats. */
        if (code == CURLE_COULDNT_CONNECT || code == CURLE_OPERATION_TIMEDOUT) {
            message = curl->easy_strerror(code);
        }
        post->failure = phrase_escaped(message, strlen(message), "");
    }
    if (!ready) {
        http_transport_close(transport);
    }
    curl->slist_free_all(headers);
}

void http_transport_close(struct http_transport *transport)
{
    if (transport->handle != NULL) {
        transport->curl->easy_cleanup(transport->handle);
        transport->handle = NULL;
    }
}

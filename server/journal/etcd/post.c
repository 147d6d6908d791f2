#include "server/journal/etcd/post.h"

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
    return atomic_load(((struct poster *)argument)->stop);
}

#define SET(option, value) (poster->curl->easy_setopt(poster->handle, option, value) == CURLE_OK)

static bool open_handle(struct poster *poster)
{
    const struct etcd_config *config = poster->config;
    poster->handle = poster->curl->easy_init();
    /* A site's http_proxy is meant for the internet. */
    return poster->handle != NULL && SET(CURLOPT_PROXY, "") && SET(CURLOPT_NOSIGNAL, 1L) &&
           SET(CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
           SET(CURLOPT_DNS_CACHE_TIMEOUT, 0L) && SET(CURLOPT_ERRORBUFFER, poster->error) &&
           SET(CURLOPT_WRITEFUNCTION, on_data) && SET(CURLOPT_NOPROGRESS, 0L) &&
           SET(CURLOPT_XFERINFOFUNCTION, on_progress) && SET(CURLOPT_XFERINFODATA, poster) &&
           SET(CURLOPT_SSLCERT, config->cert_file) && SET(CURLOPT_SSLKEY, config->key_file) &&
           (config->ca_file == NULL ||
            (SET(CURLOPT_CAINFO, config->ca_file) && SET(CURLOPT_CAPATH, (char *)NULL)));
}

static bool add_header(const struct poster *poster, struct curl_slist **headers, const char *line)
{
    struct curl_slist *longer = poster->curl->slist_append(*headers, line);
    *headers = longer != NULL ? longer : *headers;
    return longer != NULL;
}

static bool prepare(struct poster *poster, struct post *post, struct curl_slist **headers)
{
    struct text authorization = {0};
    text_add(&authorization, "Authorization: %s", post->token != NULL ? post->token : "");
    /* With `hasleader`, a member that is cut off says so instead of keeping us waiting. */
    return add_header(poster, headers, "Grpc-Metadata-hasleader: true") &&
           add_header(poster, headers, "Content-Type: application/json") &&
           add_header(poster, headers, "Expect:") &&
           (post->token == NULL || add_header(poster, headers, authorization.chars)) &&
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

void poster_send(struct poster *poster, struct post *post)
{
    const struct libcurl *curl = poster->curl;
    struct curl_slist *headers = NULL;
    poster->error[0] = '\0';
    bool ready = (poster->handle != NULL || open_handle(poster)) && prepare(poster, post, &headers);
    CURLcode code = ready ? curl->easy_perform(poster->handle) : CURLE_OUT_OF_MEMORY;
    const char *message = poster->error[0] != '\0' ? poster->error : curl->easy_strerror(code);
    post->result = classify(code, message);
    if (code == CURLE_OK) {
        curl->easy_getinfo(poster->handle, CURLINFO_RESPONSE_CODE, &post->status);
    } else {
        /* The long form of these tells the time taken, which would make each one news. */
        if (code == CURLE_COULDNT_CONNECT || code == CURLE_OPERATION_TIMEDOUT) {
            message = curl->easy_strerror(code);
        }
        post->trouble = phrase_escaped(message, strlen(message), "");
    }
    if (!ready) {
        poster_close(poster);
    }
    curl->slist_free_all(headers);
}

void poster_close(struct poster *poster)
{
    if (poster->handle != NULL) {
        poster->curl->easy_cleanup(poster->handle);
        poster->handle = NULL;
    }
}

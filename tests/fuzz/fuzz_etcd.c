/*
 * etcd's answers, one to a line, into all that a store asks of it. A line's first byte says how the
 * post went, and the rest is the body.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "base/hash.h"
#include "base/log.h"
#include "server/journal/etcd/compactor.h"
#include "server/journal/etcd/kv.h"
#include "server/journal/etcd/log.h"
#include "server/journal/etcd/quota.h"
#include "server/journal/etcd/step_down.h"
#include "tests/fuzz/fuzz.h"

enum {
    LEASE_ID = 7
};

static const char ADDRESS[] = "a:29600";

static struct slice unread;
static struct etcd_cluster cluster;
static struct etcd_client client;
static struct text why;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void __wrap_http_transport_send(struct http_transport *transport, struct http_post *post);
int __wrap_nanosleep(const struct timespec *length, struct timespec *left);

void __wrap_http_transport_send(struct http_transport *transport, struct http_post *post)
{
    static const struct http_post OUTCOMES[] = {
        {.result = POST_ANSWERED, .status = 200},
        {.result = POST_ANSWERED, .status = 404},
        {.result = POST_ANSWERED, .status = 503},
        {.result = POST_TIMED_OUT},
        {.result = POST_FAILED},
        {.result = POST_DISTRUSTED},
    };
    (void)transport;
    post->failure = phrase_of("trouble");
    if (unread.size == 0) {
        post->result = POST_FAILED;
        atomic_store(&client.stop, true);
        return;
    }
    const struct http_post *outcome = &OUTCOMES[unread.data[0] % LENGTH(OUTCOMES)];
    post->result = outcome->result;
    post->status = outcome->status;
    const uint8_t *end = memchr(unread.data + 1, '\n', unread.size - 1);
    size_t size = end != NULL ? (size_t)(end + 1 - unread.data) : unread.size;
    /* A carriage return stands for a line break in the body. */
    for (size_t i = 1; i < size; i++) {
        batch_append(&post->answer,
                     unread.data[i] == '\r' ? (const uint8_t *)"\n" : &unread.data[i], 1);
    }
    unread = (struct slice){unread.data + size, unread.size - size};
}

int __wrap_nanosleep(const struct timespec *length, struct timespec *left)
{
    (void)length;
    (void)left;
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void open_client(void)
{
    log_setup(LOG_ERROR, LOG_TEXT);
    cluster = (struct etcd_cluster){.config = ETCD_DEFAULTS};
    assert(etcd_read_urls("m0,m1", &cluster.config.urls, &why));
    etcd_client_open(&client, &cluster, &why);
}

static bool went_well(enum journal_result result)
{
    if (result != JOURNAL_OK) {
        fuzz_check_message(why.chars);
    }
    return result == JOURNAL_OK;
}

/* The head moves with a write that succeeds, and with no other. */
static bool append(struct log *log, const struct batch *changes)
{
    struct log_position before = log->head;
    bool appended = went_well(log_append(&client, log, changes));
    assert(appended == (log->head.chunks != before.chunks));
    return appended;
}

static void lead(struct etcd_meta *meta, struct log *log)
{
    struct batch changes = {0};
    struct batch records = {0};
    if (went_well(log_read(&client, meta, log, &changes)) && batch_fold(&changes, &records) &&
        went_well(election_claim(&client, &(struct lease){.id = LEASE_ID}, ADDRESS,
                                 log_cleanup_steps(&client, meta, log), meta))) {
        assert(meta->term != 0 && meta->lease == LEASE_ID);
        log->term = meta->term;
        quota_capacity(&(struct quota){0}, &client);
        if (append(log, &records)) {
            went_well(log_replace(&client, log, &records));
        }
    }
    batch_free(&changes);
    batch_free(&records);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    unread = (struct slice){data, size};
    open_client();
    struct etcd_meta meta;
    struct log log;
    if (went_well(election_read_meta(&client, &meta)) &&
        went_well(log_locate(&client, &meta, &log))) {
        went_well(election_fail_lost(&client, &meta));
        assert(!step_down_is_due(&(struct step_down){0}, &client, &meta, 0));
        lead(&meta, &log);
    }
    compactor_reclaim(&(struct compactor){0}, &client);
    etcd_client_close(&client);
    return 0;
}

#define HEADER "\"header\":{\"cluster_id\":\"1\",\"revision\":\"9\"}"
#define PLAIN "0{" HEADER "}\n"
#define DONE "0{" HEADER ",\"succeeded\":true}\n"
#define METRICS "0# HELP\retcd_server_quota_backend_bytes 4.8e+07\r\n"
#define STATUS "0{\"dbSize\":\"900\",\"dbSizeInUse\":\"100\"}\n"
#define RECLAIMED                                                                                  \
    PLAIN PLAIN PLAIN PLAIN PLAIN PLAIN STATUS PLAIN STATUS PLAIN                                  \
        "0{\"alarms\":[{\"alarm\":\"NOSPACE\",\"memberID\":\"3\"}]}\n" PLAIN

static json_t *item(const char *name, const void *value, size_t size)
{
    return json_pack("{s:o, s:o, s:s, s:i}", "key", kv_key(&client, name), "value",
                     kv_bytes(value, size), "mod_revision", "5", "lease", LEASE_ID);
}

static json_t *text_item(const char *name, const char *text)
{
    return item(name, text, strlen(text));
}

static void add_range(struct batch *seed, json_t *items)
{
    char *list = json_dumps(items, JSON_COMPACT);
    const char *parts[] = {"0{" HEADER ",\"kvs\":", list, "}\n"};
    for (size_t i = 0; i < LENGTH(parts); i++) {
        batch_append(seed, parts[i], strlen(parts[i]));
    }
    free(list);
    json_decref(items);
}

/* A journal of one batch is read, and then comes `rest`. */
static void seed_journal(const char *rest)
{
    struct batch chunk = {0};
    struct slice word = {(const uint8_t *)"word", 4};
    batch_add(&chunk, (struct change){CHANGE_PUT, word, word});
    uint64_t checksum = hash_bytes(&(struct hash_key){0}, chunk.bytes, chunk.size);
    struct batch seed = {0};
    add_range(
        &seed,
        json_pack("[o, o, o, o, o]", text_item(FORMAT_KEY, "1"), text_item(LEADER_KEY, ADDRESS),
                  text_item(STEP_DOWN_KEY, "b:29600"),
                  text_item(MARKER_KEYS[HEAD], PHRASE("%016x %016" PRIx64, 1, checksum)),
                  text_item(MARKER_KEYS[BASE], PHRASE("%016x %016x %016x %016x", 0, 0, 0, 0))));
    add_range(&seed,
              json_pack("[o]", item(PHRASE(LOG_FOLDER "%016x", 0), chunk.bytes, chunk.size)));
    batch_append(&seed, rest, strlen(rest));
    fuzz_seed(seed.bytes, seed.size);
    batch_free(&seed);
    batch_free(&chunk);
}

void fuzz_seeds(void)
{
    static const char *const ENDINGS[] = {
        DONE METRICS DONE DONE RECLAIMED,
        DONE METRICS PLAIN PLAIN,
        "2{\"message\":\"etcdserver: mvcc: database space exceeded\",\"code\":8}\n" PLAIN RECLAIMED,
        "1{\"message\":\"etcdserver: rpc not supported for learner\",\"code\":9}\n" DONE,
        DONE METRICS "1{\"message\":\"etcdserver: request is too large\",\"code\":3}\n",
        "0{\"error\":{\"message\":\"invalid auth token\",\"grpc_code\":16}}\n3\n4\n5\n" DONE,
        "1{\"message\":\"etcdserver: permission denied\",\"code\":7}\n1404 page not found\n",
    };
    open_client();
    for (size_t i = 0; i < LENGTH(ENDINGS); i++) {
        seed_journal(ENDINGS[i]);
    }
    fuzz_seed_strings((const char *[]){PLAIN PLAIN PLAIN DONE METRICS DONE DONE}, 1);
}

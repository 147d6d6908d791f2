/* The SDK behind a proxy that cuts its connection at chosen moments. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "proto/socket.h"
#include "tests/support/sdk.h"

/* Carries one connection at a time. */
struct proxy {
    pthread_t thread;
    int listener;
    struct phrase addr;
    const struct store *_Atomic store;
    atomic_int replies_to_lose; /* Each loss cuts the connection. */
    atomic_bool down;           /* Connections are closed at their next bytes. */
    atomic_int cuts;
    const struct store *_Atomic successor; /* Takes over in place of the next welcome. */
};

static struct endpoint endpoint_of(const char *addr)
{
    struct address address;
    struct endpoints endpoints;
    struct text why;
    EXPECT(address_parse(addr, strlen(addr), 0, &address, &why) &&
           address_resolve_now(&address, &endpoints));
    return endpoints.items[0];
}

static int blocking(int fd)
{
    EXPECT(fd >= 0);
    fcntl(fd, F_SETFL, 0);
    return fd;
}

static void carry(struct proxy *proxy, int client, int store)
{
    for (bool welcomed = false;;) {
        struct pollfd ends[] = {{.fd = client, .events = POLLIN}, {.fd = store, .events = POLLIN}};
        poll(ends, 2, -1);
        bool from_store = ends[0].revents == 0;
        char data[4096];
        ssize_t size = read(from_store ? store : client, data, sizeof data);
        bool lost = from_store && welcomed && atomic_load(&proxy->replies_to_lose) > 0;
        if (lost) {
            atomic_fetch_sub(&proxy->replies_to_lose, 1);
        }
        if (lost || atomic_load(&proxy->down)) {
            atomic_fetch_add(&proxy->cuts, 1);
            return;
        }
        if (from_store && atomic_load(&proxy->successor) != NULL) {
            atomic_store(&proxy->store, atomic_exchange(&proxy->successor, NULL));
            return;
        }
        if (size <= 0 || send(from_store ? client : store, data, (size_t)size, MSG_NOSIGNAL) < 0) {
            return;
        }
        welcomed = welcomed || from_store;
    }
}

static void *serve(void *argument)
{
    struct proxy *proxy = argument;
    for (int client = -1; (client = accept4(proxy->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;
         close(client)) {
        struct endpoint endpoint = endpoint_of(atomic_load(&proxy->store)->addr);
        int store = socket_connect(&endpoint);
        if (store >= 0) {
            carry(proxy, client, blocking(store));
            close(store);
        }
    }
    return NULL;
}

static void proxy_start(struct proxy *proxy, const struct store *store)
{
    struct endpoint any_port = endpoint_of("127.0.0.1");
    *proxy = (struct proxy){.listener = blocking(socket_listen(&any_port, 8)), .store = store};
    struct endpoint bound = socket_local_endpoint(proxy->listener);
    proxy->addr = phrase_of("127.0.0.1:%u", endpoint_address(&bound).port);
    EXPECT(pthread_create(&proxy->thread, NULL, serve, proxy) == 0);
}

static void proxy_stop(struct proxy *proxy)
{
    shutdown(proxy->listener, SHUT_RDWR);
    pthread_join(proxy->thread, NULL);
    close(proxy->listener);
}

/* Ends the outage once the next connection is cut, so that nothing sent before now gets through. */
static void proxy_recover(struct proxy *proxy)
{
    for (int cuts = atomic_load(&proxy->cuts); atomic_load(&proxy->cuts) == cuts;) {
        poll(NULL, 0, 1);
    }
    atomic_store(&proxy->down, false);
}

static void join_through(struct proxy *proxy, struct rank *self, int64_t lease_ms)
{
    proxy_start(proxy, self->store);
    muster_config config = rank_config(self->store, self->job, self->rank, self->size);
    config.addr = proxy->addr.chars;
    config.lease_ms = lease_ms;
    OK(muster_join(&config, &self->world, ERROR));
}

static void leave_through(struct proxy *proxy, struct rank *self)
{
    muster_leave(self->world);
    self->world = NULL;
    proxy_stop(proxy);
}

THREADS_TEST(changes_whose_replies_are_lost_take_effect_once, 1)
{
    struct proxy proxy;
    join_through(&proxy, self, PATIENCE_MS);
    muster_keys *keys = muster_generation_keys(self->world);
    for (int64_t round = 1; round <= 3; round++) {
        int64_t sum = 0;
        atomic_store(&proxy.replies_to_lose, 1);
        OK(muster_add(keys, muster_text("n"), 1, &sum, ERROR));
        EXPECT(sum == round);
        atomic_store(&proxy.replies_to_lose, 1);
        OK(muster_queue_push(keys, muster_text("q"), muster_text(PHRASE("%d", (int)round)), ERROR));
    }
    for (int round = 1; round <= 3; round++) {
        muster_bytes item;
        atomic_store(&proxy.replies_to_lose, 1);
        OK(muster_queue_pop(keys, muster_text("q"), FOREVER, &item, ERROR));
        EXPECT_BYTES(&item, PHRASE("%d", round));
    }
    EXPECT(atomic_load(&proxy.cuts) >= 6);
    leave_through(&proxy, self);
}

THREADS_TEST(a_call_that_expires_without_a_store_still_uses_up_its_instance, 2)
{
    if (self->rank == 1) {
        join_as_configured(self);
        FAILS(muster_barrier(self->world, "step", FOREVER, ERROR), MUSTER_PEER_FAILED);
        BLAMES("0");
        OK(muster_barrier(self->world, "step", FOREVER, ERROR));
        return;
    }
    struct proxy proxy;
    join_through(&proxy, self, PATIENCE_MS);
    atomic_store(&proxy.down, true);
    FAILS(muster_barrier(self->world, "step", 50, ERROR), MUSTER_OUTCOME_UNKNOWN);
    proxy_recover(&proxy);
    OK(muster_barrier(self->world, "step", FOREVER, ERROR));
    leave_through(&proxy, self);
}

static bool has_failed(const Wire__JobStatus *status, const void *context)
{
    (void)context;
    return strcmp(status->state, "failed") == 0;
}

THREADS_TEST(a_member_cut_off_for_its_whole_lease_is_lost_and_told_so, 2)
{
    if (self->rank == 1) {
        join_as_configured(self);
        FAILS(muster_barrier(self->world, NULL, FOREVER, ERROR), MUSTER_PEER_LOST);
        SAYS("for the whole lease of 1 s");
        return;
    }
    struct proxy proxy;
    struct probe probe;
    join_through(&proxy, self, 1000);
    atomic_store(&proxy.down, true);
    probe_open(&probe, self->store->addr, NULL);
    probe_until(&probe, self->job, has_failed, NULL);
    probe_close(&probe);
    atomic_store(&proxy.down, false);
    FAILS(muster_barrier(self->world, NULL, FOREVER, ERROR), MUSTER_STALE);
    SAYS("MUSTER_LEASE");
    leave_through(&proxy, self);
}

static void note_code(void *code, const Wire__Reply *reply)
{
    *(Wire__Code *)code = reply->error->code;
}

THREADS_TEST(a_link_that_starts_over_fails_its_pending_calls, 1)
{
    struct probe member = {.base = loop_new()};
    struct link_config config = {.addr = self->store->addr, .job = self->job, .lease_ms = 1000};
    OK(link_new(member.base, &config, NULL, NULL, &member.link, ERROR));
    probe_join(&member, 0, 1);
    struct probe probe;
    probe_open(&probe, self->store->addr, NULL);
    probe_until(&probe, self->job, has_failed, NULL);
    probe_close(&probe);
    while (!link_has_expired(member.link)) {
        event_base_loop(member.base, EVLOOP_ONCE);
    }
    Wire__Code code = WIRE__CODE__OK;
    link_send(member.link, REQUEST(PING, ping, &(Wire__Ping)WIRE__PING__INIT), note_code, &code);
    link_start_over(member.link);
    EXPECT(code == WIRE__CODE__STALE);
    probe_close(&member);
}

THREADS_TEST(a_store_that_restarted_is_never_taken_for_the_old_one, 1)
{
    struct store successor;
    struct proxy proxy;
    store_start(&successor, NULL);
    join_through(&proxy, self, PATIENCE_MS);
    atomic_store(&proxy.store, &successor);
    atomic_store(&proxy.replies_to_lose, 1);
    FAILS(muster_add(muster_job_keys(self->world), muster_text("k"), 1, NULL, ERROR),
          MUSTER_STATE_LOST);
    FAILS(muster_health(self->world, ERROR), MUSTER_STATE_LOST);
    leave_through(&proxy, self);
    store_stop(&successor);
}

static int64_t add_at(const char *addr, const char *job, int64_t amount)
{
    Wire__Add add = WIRE__ADD__INIT;
    add.key = wire_bytes("n", 1);
    add.amount = amount;
    struct probe probe;
    probe_open(&probe, addr, job);
    const Wire__Reply *reply = probe_call(&probe, REQUEST(ADD, add, &add));
    EXPECT(reply->error == NULL);
    int64_t sum = reply->number;
    probe_close(&probe);
    return sum;
}

/* To the client, another store is the same as one that has forgotten its session. */
THREADS_TEST(a_first_change_takes_effect_once_though_the_welcome_is_lost, 1)
{
    struct store successor;
    struct proxy proxy;
    store_start(&successor, NULL);
    proxy_start(&proxy, self->store);
    atomic_store(&proxy.successor, &successor);
    EXPECT(add_at(proxy.addr.chars, self->job, 1) == 1);
    EXPECT(add_at(self->store->addr, self->job, 0) == 0);
    proxy_stop(&proxy);
    store_stop(&successor);
}

THREADS_TEST(time_in_which_the_store_is_stopped_costs_nobody_their_lease, 1)
{
    muster_config config = rank_config(self->store, self->job, 0, 1);
    muster_bytes got;
    config.lease_ms = 1500;
    OK(muster_join(&config, &self->world, ERROR));
    kill(self->store->pid, SIGSTOP);
    FAILS(muster_get(muster_job_keys(self->world), muster_text("k"), 2000, &got, ERROR),
          MUSTER_UNAVAILABLE);
    kill(self->store->pid, SIGCONT);
    OK(muster_barrier(self->world, NULL, FOREVER, ERROR));
}

struct outage {
    struct proxy proxy;
    pthread_t joiner;
    int reports;
};

static void end_outage(void *context, const char *why)
{
    struct outage *outage = context;
    EXPECT(pthread_equal(pthread_self(), outage->joiner));
    EXPECT_TEXT(why, outage->proxy.addr.chars);
    outage->reports++;
    atomic_store(&outage->proxy.down, false);
}

THREADS_TEST(a_join_without_a_store_says_so_and_goes_on, 1)
{
    struct outage outage = {.joiner = pthread_self()};
    proxy_start(&outage.proxy, self->store);
    atomic_store(&outage.proxy.down, true);
    muster_config config = rank_config(self->store, self->job, 0, 1);
    config.addr = outage.proxy.addr.chars;
    config.unreachable = end_outage;
    config.context = &outage;
    OK(muster_join(&config, &self->world, ERROR));
    EXPECT(outage.reports == 1);
    leave_through(&outage.proxy, self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(changes_whose_replies_are_lost_take_effect_once),
        cmocka_unit_test(a_call_that_expires_without_a_store_still_uses_up_its_instance),
        cmocka_unit_test(a_member_cut_off_for_its_whole_lease_is_lost_and_told_so),
        cmocka_unit_test(a_link_that_starts_over_fails_its_pending_calls),
        cmocka_unit_test(a_store_that_restarted_is_never_taken_for_the_old_one),
        cmocka_unit_test(a_first_change_takes_effect_once_though_the_welcome_is_lost),
        cmocka_unit_test(time_in_which_the_store_is_stopped_costs_nobody_their_lease),
        cmocka_unit_test(a_join_without_a_store_says_so_and_goes_on),
    };
    return cmocka_run_group_tests(tests, store_setup, store_teardown);
}

/* The core in virtual time, with clients that are only structs. */
#pragma once

#include "server/core/core.h"
#include "tests/support/testing.h"

enum {
    LEASE_MS = 10000,
    JOB_TTL_MS = 60000,
    LONG_MS = 3600 * 1000,
    MOST_CLIENTS = 8,
    INBOX_SIZE = 32
};

struct rig;

struct client {
    struct rig *rig;
    struct peer peer;
    bool connected;
    bool quiet; /* Sends no heartbeats. */
    uint64_t last_id, store, incarnation, generation;
    const Wire__Reply *inbox[INBOX_SIZE];
    size_t inbox_count;
    const Wire__Notice *notice;
    const Wire__SampleRequest *sample_request;
    uint64_t recall; /* Its epoch. */
    const Wire__Error *farewell;
};

struct rig {
    struct core *core;
    uint64_t now_ms;
    bool mid_turn;      /* Else each request is a turn of its own. */
    struct arena arena; /* Holds every reply until the test ends. */
    struct client clients[MOST_CLIENTS];
    struct client observer;
};

int rig_setup(void **state);
int rig_teardown(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

/* Connected clients that are not quiet keep their leases meanwhile. */
void rig_wait(struct rig *rig, uint64_t ms);

/* Puts a core that is loaded from a snapshot in the place of the rig's. Nobody is connected. */
void rig_reload(struct rig *rig);

/* The status of the one job, or NULL if the store has none. */
const Wire__JobStatus *rig_status(struct rig *rig);

/* Says hello. The second time, that resumes the session, expecting to resend `unanswered` if not 0.
 */
struct client *client_connect(struct rig *rig, size_t index, uint64_t unanswered);
void client_drop(struct client *client);

/* Fills in what the request leaves 0: a new id, the client's generation, a long timeout. */
uint64_t client_send(struct client *client, const Wire__Request *request);

/* NULL if there is none yet. Taking a join's reply sets the client's generation. */
const Wire__Reply *client_take(struct client *client, uint64_t id);

/* Sends, and expects a reply at once. */
const Wire__Reply *client_ask(struct client *client, const Wire__Request *request);

/* As a worker with `count` ranks. A negative rank is no pin. */
uint64_t client_join(struct client *client, const char *host, int rank, uint32_t count,
                     uint32_t world_size);

/* Clients 0 to `count` - 1 form a world, with `each` ranks each. */
void rig_form(struct rig *rig, size_t count, uint32_t each);

uint64_t client_barrier(struct client *client, const char *name, uint32_t rank,
                        uint32_t timeout_ms);

void assert_succeeded(const Wire__Reply *reply);
void assert_failed(const Wire__Reply *reply, Wire__Code code, const char *part);
void assert_ranks(const Wire__Ranks *wire, const char *list);
void assert_contains(const char *text, const char *part);

/* Prints the store's diagnosis when a PyTorch worker's wait times out. */
#include "run/gateway/timeouts.h"

#include "base/clock.h"
#include "run/output/say.h"

enum {
    QUIET_MS = 30 * 1000 /* Thousands of launchers may be asking, and some programs poll. */
};

static void on_status(void *context, const Wire__Reply *reply)
{
    struct timeouts *timeouts = context;
    timeouts->query = NULL;
    const Wire__Status *status = reply->status;
    if (status != NULL && status->n_jobs == 1 && status->jobs[0]->diagnosis != NULL) {
        say("%s gave up waiting: %s", timeouts->worker.chars, status->jobs[0]->diagnosis->summary);
    }
}

void timeouts_explain(struct timeouts *timeouts, struct phrase worker)
{
    uint64_t now_ms = clock_now_ms();
    if (timeouts->query != NULL || now_ms < timeouts->quiet_until_ms) {
        return;
    }
    timeouts->quiet_until_ms = now_ms + QUIET_MS;
    timeouts->worker = worker;
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    query.job = wire_string(timeouts->job);
    query.brief = true;
    Wire__Request *request = REQUEST(STATUS, status, &query);
    request->timeout_ms = QUIET_MS;
    timeouts->query = link_send(timeouts->link, request, on_status, timeouts);
}

/* Sends the workers' Leave requests in order, and retries those that fail. */
#include "run/workers/reports.h"

#include "link/timer.h"
#include "run/output/say.h"
#include "run/store/requests.h"

enum {
    RETRY_MS = 250,
    SHORT_DETAIL = 1024, /* A retry sends only this much, in case the size was the problem. */
};

static void try_again(struct report *report)
{
    report->retries++;
    timer_start(&report->reports->retry_timer, RETRY_MS);
}

static void on_answered(void *context, const Wire__Reply *reply)
{
    struct report *report = context;
    struct reports *reports = report->reports;
    report->call = NULL;
    /* STALE means that the generation is over, and no longer needs the report. */
    if (reply->error == NULL || reply->error->code == WIRE__CODE__STALE) {
        list_remove(&report->link);
        if (!evtimer_pending(&reports->retry_timer, NULL)) {
            reports_flush(reports);
        }
        return;
    }
    if (!reports->complained && link_connect_error(reports->link) == NULL) {
        reports->complained = true;
        say("the store did not take the news of a worker's end (%s); trying again",
            reply->error->message);
    }
    try_again(report);
}

/* Cuts the start off, since a traceback's end says the most. */
static void keep_end(ProtobufCBinaryData *detail, size_t most)
{
    if (detail->len > most) {
        *detail = wire_bytes(detail->data + detail->len - most, most);
    }
}

static bool send_report(struct report *report)
{
    const struct reports *reports = report->reports;
    Wire__Leave leave = report->leave;
    leave.cause = report->cause.chars;
    leave.age_ms = report->failed_ms != 0 ? clock_now_ms() - report->failed_ms : 0;
    leave.n_processes = leave.all || leave.impending ? 0 : 1;
    leave.processes = &report->rank;
    Wire__Ranks culprits = wire_ranks(&report->culprits);
    leave.culprits = report->culprits.count > 0 ? &culprits : NULL;
    if (report->detail != NULL) {
        leave.detail = wire_bytes(report->detail->data, report->detail->size);
    }
    if (report->retries > 0) {
        keep_end(&leave.detail, SHORT_DETAIL);
    }
    Wire__Request *request = REQUEST(LEAVE, leave, &leave);
    request->generation = reports->generation;
    request->timeout_ms = WAIT_FOREVER;
    while (leave.detail.len > 0 && !link_fits(reports->link, request)) {
        keep_end(&leave.detail, leave.detail.len * 3 / 4);
    }
    report->call = link_send(reports->link, request, on_answered, report);
    return report->call != NULL;
}

void reports_flush(struct reports *reports)
{
    bool failure_is_open = false;
    LIST_EACH (struct report, report, &reports->open, link) {
        /*
         * The report for all workers waits for open failures, or the store would count those as
         * done.
         */
        if (report->unfinished || (report->leave.all && failure_is_open)) {
            return;
        }
        failure_is_open |= report->leave.kind == WIRE__LEAVE__KIND__FAILED;
        if (report->call == NULL && !send_report(report)) {
            try_again(report);
            return;
        }
    }
}

static void on_retry_due(evutil_socket_t fd, short what, void *reports)
{
    (void)fd;
    (void)what;
    reports_flush(reports);
}

void reports_init(struct reports *reports, struct event_base *base, struct link *link,
                  uint64_t generation)
{
    *reports = (struct reports){.link = link, .generation = generation};
    list_init(&reports->open);
    evtimer_assign(&reports->retry_timer, base, on_retry_due, reports);
}

void reports_stop(struct reports *reports)
{
    evtimer_del(&reports->retry_timer);
    LIST_EACH (struct report, report, &reports->open, link) {
        call_forget(&report->call);
    }
}

void reports_file(struct reports *reports, struct report *report)
{
    report->reports = reports;
    list_append(&reports->open, &report->link);
    reports_flush(reports);
}

/* Asks the store about a long wait, prints its diagnosis, and saves the stacks at a timeout. */
#include "run/diagnosis/hangs.h"

#include "run/output/say.h"
#include "run/output/sink.h"

enum {
    FIRST_TELL_MS = 60 * 1000,
    LONGEST_INTERVAL_MS = 60 * 60 * 1000,
    ASK_AGAIN_MS = 3000,
    INSPECT_TIMEOUT_MS = 3000
};

struct link_call *inspect_job(struct link *link, Wire__Inspect__Purpose purpose,
                              link_reply_handler *handler, void *context)
{
    Wire__Inspect inspect = WIRE__INSPECT__INIT;
    inspect.purpose = purpose;
    Wire__Request *request = REQUEST(INSPECT, inspect, &inspect);
    request->timeout_ms = INSPECT_TIMEOUT_MS;
    return link_send(link, request, handler, context);
}

static void on_finding(void *context, const Wire__Reply *reply)
{
    struct hangs *hangs = context;
    hangs->call = NULL;
    if (reply->inspection != NULL && reply->inspection->diagnosis != NULL) {
        say("%s", reply->inspection->diagnosis->summary);
    }
}

static void write_line(struct sink *sink, const char *before, const char *line, const char *after)
{
    struct text text = {0};
    text_add(&text, "%s%s%s", before, line, after);
    sink_write(sink, (struct span){text.chars, text.length});
}

static void save_stacks(const struct hangs *hangs, const Wire__Inspection *inspection)
{
    const struct logs *logs = &hangs->launch->logs;
    char path[PATH_MAX];
    logs_path(logs, hangs->attempt, -1, "stacks.txt", path);
    struct sink *sink =
        strcmp(logs->folder, logs->scratch) != 0 ? sink_create(path, SINK_LOG) : NULL;
    if (sink == NULL) {
        return;
    }
    write_line(sink, "", inspection->diagnosis->summary, "\n");
    for (size_t i = 0; i < inspection->n_stacks; i++) {
        const Wire__Stack *stack = inspection->stacks[i];
        write_line(sink, "\n", stack->who, ":\n");
        for (size_t frame = 0; frame < stack->n_frames; frame++) {
            write_line(sink, "  ", stack->frames[frame], "\n");
        }
    }
    sink_close(sink);
    say("the stacks of all ranks are in %s", QUOTED(path));
}

static bool is_overdue(const struct hangs *hangs)
{
    uint32_t timeout_ms = hangs->launch->options->hang_timeout_ms;
    return timeout_ms > 0 && hangs->waited_ms >= hangs->held_until_ms + timeout_ms;
}

static void on_stacks(void *context, const Wire__Reply *reply)
{
    struct hangs *hangs = context;
    const Wire__Inspection *inspection = reply->inspection;
    hangs->call = NULL;
    if (inspection != NULL && inspection->diagnosis != NULL && inspection->cause[0] != '\0' &&
        is_overdue(hangs)) {
        save_stacks(hangs, inspection);
        hangs->timed_out(hangs->owner, hangs->local_rank, inspection);
    }
}

void hangs_note_wait(struct hangs *hangs, uint32_t local_rank, uint64_t waited_ms)
{
    if (waited_ms < hangs->waited_ms) {
        hangs->held_until_ms = hangs->told_ms = hangs->asked_ms = 0;
    }
    hangs->local_rank = local_rank;
    hangs->waited_ms = waited_ms;
    if (job_clock_hold_ms(link_clock(hangs->link)) > 0 || link_connect_error(hangs->link) != NULL) {
        hangs->held_until_ms = waited_ms;
    }
    if (hangs->call != NULL) {
        return;
    }
    uint64_t interval_ms = MIN(MAX(hangs->told_ms, FIRST_TELL_MS), LONGEST_INTERVAL_MS);
    if (is_overdue(hangs) && waited_ms >= hangs->asked_ms + ASK_AGAIN_MS) {
        hangs->asked_ms = waited_ms;
        hangs->call = inspect_job(hangs->link, WIRE__INSPECT__PURPOSE__STACKS, on_stacks, hangs);
    } else if (waited_ms >= hangs->told_ms + interval_ms) {
        hangs->told_ms = waited_ms;
        hangs->call = inspect_job(hangs->link, WIRE__INSPECT__PURPOSE__CULPRITS, on_finding, hangs);
    }
}

#include "run/joining.h"

#include <errno.h>

#include "base/parse.h"
#include "link/timer.h"
#include "run/output/say.h"

enum {
    FIRST_PAUSE_MS = 1000,
    LONGEST_PAUSE_MS = 30 * 1000, /* Thousands of launchers may be asking. */
    QUIET_TROUBLE_MS = 5000,      /* The node that hosts the store often starts a little later. */
};

static ProtobufCBinaryData runs_of(const Wire__Ranks *ranks)
{
    return ranks != NULL ? wire_bytes(ranks->runs, ranks->n_runs * sizeof *ranks->runs)
                         : wire_bytes(NULL, 0);
}

static bool any_is_connected(const Wire__Members *members)
{
    return members != NULL &&
           !wire_bytes_equal(runs_of(members->alive), runs_of(members->disconnected));
}

static void on_status(void *context, const Wire__Reply *reply)
{
    struct joining *joining = context;
    joining->query = NULL;
    if (reply->status == NULL || reply->status->n_jobs != 1) {
        return;
    }
    const Wire__JobStatus *job = reply->status->jobs[0];
    bool running = strcmp(job->state, "running") == 0 || strcmp(job->state, "paused") == 0;
    const struct options *options = joining->launch->options;
    joining->saw_it_live = joining->saw_it_live || (running && any_is_connected(job->members));
    bool spare = running && joining->saw_it_live &&
                 (job->node_count >= options->max_nodes || options->keep_survivors);
    if (spare && !joining->standing_by) {
        say("standing by as a spare: generation %u is running on %u node%s", job->generation,
            job->node_count, PLURAL(job->node_count));
    }
    joining->standing_by = spare;
    if (running && !joining->saw_it_live) {
        say("waiting for the leases of generation %u, whose nodes are all disconnected",
            job->generation);
        return;
    }
    for (size_t i = 0; i < job->n_waits && !spare; i++) {
        if (strcmp(job->waits[i]->kind, "join") == 0) {
            say("%s", job->waits[i]->message);
        }
    }
}

static void schedule_progress(struct joining *joining)
{
    timer_start(&joining->progress_timer, joining->pause_ms);
    joining->pause_ms = MIN(2 * joining->pause_ms, LONGEST_PAUSE_MS);
}

static void on_progress_due(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct joining *joining = argument;
    const char *trouble = link_trouble(joining->link);
    if (trouble != NULL && clock_now_ms() - joining->since_ms >= QUIET_TROUBLE_MS) {
        say("waiting for the store: %s", trouble);
    } else if (trouble == NULL && joining->query == NULL) {
        Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
        query.job = wire_string(joining->launch->job);
        joining->query =
            link_send(joining->link, REQUEST(STATUS, status, &query), on_status, joining);
    }
    schedule_progress(joining);
}

static void on_answer(void *context, const Wire__Reply *reply)
{
    struct joining *joining = context;
    joining->join = NULL;
    joining->standing_by = joining->standing_by && reply->joined == NULL;
    joining_stop(joining);
    joining->answered(joining->owner, reply);
}

/* Empty where the store is on this host, since each of the others has its own way there. */
static struct phrase witness_host(const struct joining *joining)
{
    const char *given = joining->launch->options->local_addr.name;
    struct endpoint local = link_local_endpoint(joining->link);
    return given[0] != '\0' || endpoint_is_loopback(&local) ? phrase_of("%s", given)
                                                            : phrase_ip(ip_port_of(&local).ip);
}

/* Or amends the one that has been sent. */
static bool send_join(struct joining *joining)
{
    const struct options *options = joining->launch->options;
    Wire__Master master = master_to_wire(joining->master);
    struct endpoint store = link_peer_endpoint(joining->link);
    struct phrase store_host = phrase_ip(ip_port_of(&store).ip);
    Wire__Index last = WIRE__INDEX__INIT;
    last.value = (uint32_t)joining->order.last_node;
    struct phrase own_host = witness_host(joining);
    Wire__Witness witness = WIRE__WITNESS__INIT;
    witness.host = own_host.chars;
    witness.port = joining->witness_port;
    Wire__CheckPort check = WIRE__CHECK_PORT__INIT;
    check.host = own_host.chars;
    check.port = joining->check_port;
    Wire__Launcher launcher = WIRE__LAUNCHER__INIT;
    launcher.min_nodes = options->min_nodes;
    launcher.max_nodes = options->max_nodes;
    launcher.last_call_ms = options->last_call_ms;
    launcher.max_restarts = options->max_restarts;
    launcher.keep_survivors = options->keep_survivors;
    launcher.last_node_rank = joining->order.last_node >= 0 ? &last : NULL;
    launcher.role = wire_string(options->role);
    launcher.master = &master;
    launcher.store_host = wire_string(endpoint_is_loopback(&store) ? NULL : store_host.chars);
    launcher.join_timeout_ms = MAX(options->join_timeout_ms, 1);
    launcher.run = joining->order.run;
    launcher.survivors = (Wire__Survivors *)joining->order.survivors;
    launcher.witness = witness.port != 0 ? &witness : NULL;
    launcher.check = check.port != 0 ? &check : NULL;

    Wire__Index pin = WIRE__INDEX__INIT;
    pin.value = (uint32_t)joining->order.pin;
    Wire__Join join = WIRE__JOIN__INIT;
    join.host = wire_string(options->environment.host);
    join.topology = wire_string(options->environment.topology.labels);
    join.topology_source = wire_string(options->environment.topology.source);
    join.count = joining->launch->processes;
    join.n_attempt = 1;
    join.attempt = (uint64_t *)&options->environment.attempt;
    join.identity = &joining->identity.wire;
    join.node_rank = joining->order.pin >= 0 ? &pin : NULL;
    join.launcher = &launcher;

    Wire__Request *request = REQUEST(JOIN, join, &join);
    if (joining->join != NULL) {
        return link_amend(joining->join, request);
    }
    request->timeout_ms = joining->order.run != 0 ? WAIT_FOREVER : options->join_timeout_ms;
    joining->join = link_send(joining->link, request, on_answer, joining);
    return joining->join != NULL;
}

static void fail(struct joining *joining, const char *why)
{
    Wire__Error error = wire_error(WIRE__CODE__INVALID, why);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = &error;
    joining_stop(joining);
    joining->answered(joining->owner, &reply);
}

static void offer_and_join(struct joining *joining)
{
    struct queries *queries = joining->order.queries;
    bool loopback_only = link_welcome(joining->link)->is_private &&
                         master_stays_on_loopback(joining->master, joining->link);
    joining->witness_port = queries != NULL ? queries_listen(queries, loopback_only) : 0;
    struct checker *checker = joining->order.checker;
    joining->check_port = checker != NULL ? checker_listen(checker, loopback_only) : 0;
    struct text why;
    if ((queries != NULL && joining->witness_port == 0) ||
        (checker != NULL && joining->check_port == 0)) {
        fail(joining, PHRASE("cannot open a port for the job's other nodes (%s)", strerror(errno)));
    } else if (!master_offer(joining->master, joining->link, joining->order.pin, &why)) {
        fail(joining, why.chars);
    } else if (!send_join(joining)) {
        fail(joining, "out of memory");
    }
}

static void on_store_reached(void *context, const Wire__Reply *reply)
{
    struct joining *joining = context;
    joining->join = NULL;
    if (link_trouble(joining->link) == NULL) {
        offer_and_join(joining);
    } else {
        fail(joining, reply->error->message);
    }
}

/* A join tells by which address this node reaches the store, so it waits for a connection. */
void joining_start(struct joining *joining, const struct join_order *order)
{
    uint32_t timeout_ms = joining->launch->options->join_timeout_ms;
    joining->order = *order;
    joining->since_ms = clock_now_ms();
    joining->pause_ms = MIN(FIRST_PAUSE_MS, timeout_ms / 2 + 1);
    schedule_progress(joining);
    if (link_trouble(joining->link) == NULL) {
        offer_and_join(joining);
        return;
    }
    Wire__Ping ping = WIRE__PING__INIT;
    Wire__Request *request = REQUEST(PING, ping, &ping);
    request->timeout_ms = timeout_ms;
    joining->join = link_send(joining->link, request, on_store_reached, joining);
    if (joining->join == NULL) {
        fail(joining, "out of memory");
    }
}

static void read_identity(struct identity *identity, const struct launch *launch)
{
    const struct options *options = launch->options;
    identity_read(identity, &options->environment,
                  (struct demand){.tasks = options->max_nodes,
                                  .nodes = options->per_task ? 0 : options->max_nodes,
                                  .pinned = options->node_rank >= 0});
    identity->wire.program = wire_string(launch->command.program.chars);
    identity->wire.arguments = launch->command.arguments_hash;
    identity->wire.standalone = options->standalone;
    identity->wire.name_is_derived = options->id == NULL && parse_env("MUSTER_JOB") == NULL;
}

void joining_init(struct joining *joining, struct event_base *base, struct link *link,
                  const struct launch *launch, struct master *master, link_reply_handler *answered,
                  void *owner)
{
    *joining = (struct joining){
        .link = link, .launch = launch, .master = master, .answered = answered, .owner = owner};
    read_identity(&joining->identity, launch);
    evtimer_assign(&joining->progress_timer, base, on_progress_due, joining);
}

void joining_learn_run(struct joining *joining, uint64_t run)
{
    if (joining->join != NULL && joining->order.run != run && link_trouble(joining->link) == NULL) {
        joining->order.run = run;
        if (!send_join(joining)) {
            fail(joining, "out of memory");
        }
    }
}

void joining_stop(struct joining *joining)
{
    if (joining->join != NULL) {
        link_cancel(joining->join);
        link_forget(joining->join);
    }
    if (joining->query != NULL) {
        link_forget(joining->query);
    }
    joining->join = joining->query = NULL;
    evtimer_del(&joining->progress_timer);
}

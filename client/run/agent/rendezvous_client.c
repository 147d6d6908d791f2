/* Sends this node's join, and polls the job's status to say what the join waits for. */
#include "run/agent/rendezvous_client.h"

#include <errno.h>

#include "base/parse.h"
#include "link/timer.h"
#include "run/output/say.h"
#include "run/store/requests.h"

enum {
    FIRST_PAUSE_MS = 1000,
    LONGEST_PAUSE_MS = 30 * 1000, /* Thousands of launchers may be polling the status. */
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
    struct rendezvous_client *rendezvous = context;
    rendezvous->query = NULL;
    if (reply->status == NULL || reply->status->n_jobs != 1) {
        return;
    }
    const Wire__JobStatus *job = reply->status->jobs[0];
    bool running = strcmp(job->state, "running") == 0 || strcmp(job->state, "paused") == 0;
    const struct options *options = rendezvous->launch->options;
    rendezvous->saw_it_running =
        rendezvous->saw_it_running || (running && any_is_connected(job->members));
    /* The store tells a spare its run. One that waits for the next run has none. */
    bool spare = running && rendezvous->saw_it_running && rendezvous->params.run != 0 &&
                 (job->node_count >= options->max_nodes || options->keep_survivors);
    if (spare && !rendezvous->standing_by) {
        say("standing by as a spare: generation %u is running on %u node%s", job->generation,
            job->node_count, PLURAL(job->node_count));
    }
    rendezvous->standing_by = spare;
    if (running && !rendezvous->saw_it_running) {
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

static void schedule_progress(struct rendezvous_client *rendezvous)
{
    timer_start(&rendezvous->progress_timer, rendezvous->pause_ms);
    rendezvous->pause_ms = MIN(2 * rendezvous->pause_ms, LONGEST_PAUSE_MS);
}

static void on_progress_due(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct rendezvous_client *rendezvous = argument;
    const char *trouble = link_connect_error(rendezvous->link);
    if (trouble != NULL && clock_now_ms() - rendezvous->since_ms >= QUIET_TROUBLE_MS) {
        say("waiting for the store: %s", trouble);
    } else if (trouble == NULL && rendezvous->query == NULL) {
        Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
        query.job = wire_string(rendezvous->launch->job);
        query.brief = true;
        rendezvous->query =
            link_send(rendezvous->link, REQUEST(STATUS, status, &query), on_status, rendezvous);
    }
    schedule_progress(rendezvous);
}

static void on_answer(void *context, const Wire__Reply *reply)
{
    struct rendezvous_client *rendezvous = context;
    rendezvous->join = NULL;
    rendezvous->standing_by = rendezvous->standing_by && reply->joined == NULL;
    rendezvous_client_stop(rendezvous);
    rendezvous->answered(rendezvous->owner, reply);
}

/*
 * Returns the host at which other nodes reach this one. It is empty if the store runs on this host,
 * because each node then uses its own address for the store.
 */
static struct phrase witness_host(const struct rendezvous_client *rendezvous)
{
    const char *given = rendezvous->launch->options->local_addr.name;
    struct endpoint local = link_local_endpoint(rendezvous->link);
    return given[0] != '\0' || endpoint_is_loopback(&local) ? phrase_of("%s", given)
                                                            : phrase_ip(ip_port_of(&local).ip);
}

/* Sends the join, or amends the one that is at the store already. */
static bool send_join(struct rendezvous_client *rendezvous)
{
    const struct options *options = rendezvous->launch->options;
    Wire__Master master = master_to_wire(rendezvous->master);
    struct endpoint store = link_peer_endpoint(rendezvous->link);
    struct phrase store_host = phrase_ip(ip_port_of(&store).ip);
    Wire__Index last = WIRE__INDEX__INIT;
    last.value = (uint32_t)rendezvous->params.last_node;
    struct phrase own_host = witness_host(rendezvous);
    Wire__Witness witness = WIRE__WITNESS__INIT;
    witness.host = own_host.chars;
    witness.port = rendezvous->witness_port;
    Wire__CheckPort check = WIRE__CHECK_PORT__INIT;
    check.host = own_host.chars;
    check.port = rendezvous->check_port;
    Wire__Launcher launcher = WIRE__LAUNCHER__INIT;
    launcher.min_nodes = options->min_nodes;
    launcher.max_nodes = options->max_nodes;
    launcher.last_call_ms = options->last_call_ms;
    launcher.max_restarts = options->max_restarts;
    launcher.keep_survivors = options->keep_survivors;
    launcher.last_node_rank = rendezvous->params.last_node >= 0 ? &last : NULL;
    launcher.role = wire_string(options->role);
    launcher.master = &master;
    launcher.store_host = wire_string(endpoint_is_loopback(&store) ? NULL : store_host.chars);
    launcher.join_timeout_ms = MAX(options->join_timeout_ms, 1);
    launcher.run = rendezvous->params.run;
    launcher.survivors = (Wire__Survivors *)rendezvous->params.survivors;
    launcher.witness = witness.port != 0 ? &witness : NULL;
    launcher.check = check.port != 0 ? &check : NULL;

    Wire__Index pin = WIRE__INDEX__INIT;
    pin.value = (uint32_t)rendezvous->params.pin;
    Wire__Join join = WIRE__JOIN__INIT;
    join.host = wire_string(options->environment.host);
    join.topology = wire_string(options->environment.topology.labels);
    join.topology_source = wire_string(options->environment.topology.source);
    join.count = rendezvous->launch->processes;
    join.n_attempt = 1;
    join.attempt = (uint64_t *)&options->environment.attempt;
    join.identity = &rendezvous->identity.wire;
    join.node_rank = rendezvous->params.pin >= 0 ? &pin : NULL;
    join.launcher = &launcher;

    Wire__Request *request = REQUEST(JOIN, join, &join);
    if (rendezvous->join != NULL) {
        return link_amend(rendezvous->join, request);
    }
    request->timeout_ms = rendezvous->params.run != 0 ? WAIT_FOREVER : options->join_timeout_ms;
    rendezvous->join = link_send(rendezvous->link, request, on_answer, rendezvous);
    return rendezvous->join != NULL;
}

static void fail(struct rendezvous_client *rendezvous, const char *why)
{
    Wire__Error error = wire_error(WIRE__CODE__INVALID, why);
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.error = &error;
    rendezvous_client_stop(rendezvous);
    rendezvous->answered(rendezvous->owner, &reply);
}

static void offer_and_join(struct rendezvous_client *rendezvous)
{
    struct witness_rpc *witness_rpc = rendezvous->params.witness_rpc;
    bool loopback_only = link_welcome(rendezvous->link)->is_private &&
                         master_stays_on_loopback(rendezvous->master, rendezvous->link);
    rendezvous->witness_port =
        witness_rpc != NULL ? witness_rpc_listen(witness_rpc, loopback_only) : 0;
    struct checker *checker = rendezvous->params.checker;
    rendezvous->check_port = checker != NULL ? checker_listen(checker, loopback_only) : 0;
    struct text why;
    if ((witness_rpc != NULL && rendezvous->witness_port == 0) ||
        (checker != NULL && rendezvous->check_port == 0)) {
        fail(rendezvous,
             PHRASE("cannot open a port for the job's other nodes (%s)", strerror(errno)));
    } else if (!master_offer(rendezvous->master, rendezvous->link, rendezvous->params.pin, &why)) {
        fail(rendezvous, why.chars);
    } else if (!send_join(rendezvous)) {
        fail(rendezvous, "out of memory");
    }
}

static void on_store_reached(void *context, const Wire__Reply *reply)
{
    struct rendezvous_client *rendezvous = context;
    rendezvous->join = NULL;
    if (link_connect_error(rendezvous->link) == NULL) {
        offer_and_join(rendezvous);
    } else {
        fail(rendezvous, reply->error->message);
    }
}

/* A join carries the address by which this node reaches the store, so it waits for a connection. */
void rendezvous_client_start(struct rendezvous_client *rendezvous,
                             const struct rendezvous_params *params)
{
    uint32_t timeout_ms = rendezvous->launch->options->join_timeout_ms;
    rendezvous->params = *params;
    rendezvous->since_ms = clock_now_ms();
    rendezvous->pause_ms = MIN(FIRST_PAUSE_MS, timeout_ms / 2 + 1);
    schedule_progress(rendezvous);
    if (link_connect_error(rendezvous->link) == NULL) {
        offer_and_join(rendezvous);
        return;
    }
    Wire__Ping ping = WIRE__PING__INIT;
    Wire__Request *request = REQUEST(PING, ping, &ping);
    request->timeout_ms = timeout_ms;
    rendezvous->join = link_send(rendezvous->link, request, on_store_reached, rendezvous);
    if (rendezvous->join == NULL) {
        fail(rendezvous, "out of memory");
    }
}

static void read_identity(struct identity *identity, const struct launch *launch)
{
    const struct options *options = launch->options;
    identity_read(identity, &options->environment,
                  (struct job_size){.tasks = options->max_nodes,
                                    .nodes = options->per_task ? 0 : options->max_nodes,
                                    .pinned = options->node_rank >= 0});
    identity->wire.program = wire_string(launch->command.program.chars);
    identity->wire.arguments = launch->command.arguments_hash;
    identity->wire.standalone = options->standalone;
    identity->wire.name_is_derived = options->id == NULL && parse_env("MUSTER_JOB") == NULL;
}

void rendezvous_client_init(struct rendezvous_client *rendezvous, struct event_base *base,
                            struct link *link, const struct launch *launch, struct master *master,
                            link_reply_handler *answered, void *owner)
{
    *rendezvous = (struct rendezvous_client){
        .link = link, .launch = launch, .master = master, .answered = answered, .owner = owner};
    read_identity(&rendezvous->identity, launch);
    evtimer_assign(&rendezvous->progress_timer, base, on_progress_due, rendezvous);
}

void rendezvous_client_learn_run(struct rendezvous_client *rendezvous, uint64_t run)
{
    if (rendezvous->join != NULL && rendezvous->params.run != run &&
        link_connect_error(rendezvous->link) == NULL) {
        rendezvous->params.run = run;
        if (!send_join(rendezvous)) {
            fail(rendezvous, "out of memory");
        }
    }
}

void rendezvous_client_stop(struct rendezvous_client *rendezvous)
{
    call_cancel(&rendezvous->join);
    call_forget(&rendezvous->query);

    evtimer_del(&rendezvous->progress_timer);
}

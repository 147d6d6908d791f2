/* Says what a rendezvous is waiting for, for timeouts and for status. */
#include <inttypes.h>

#include "server/core/job.h"
#include "server/core/status/diagnosis.h"

static void list_pins(const struct rendezvous *rendezvous, enum pin_state state,
                      struct ranks *ranks)
{
    for (uint32_t i = 0; i < rendezvous->pin_count; i++) {
        if (rendezvous->pins[i] == state) {
            ranks_add(ranks, i);
        }
    }
}

static void describe_hosts(const struct rendezvous *rendezvous, struct text *text)
{
    enum {
        SHOWN = 4
    };
    const char *shown[SHOWN];
    size_t count = 0;
    LIST_EACH (struct participant, participant, &rendezvous->wait_list, in_wait_list) {
        bool known = false;
        for (size_t i = 0; i < count; i++) {
            known = known || strcmp(shown[i], participant->host) == 0;
        }
        if (!known && count == SHOWN) {
            text_add(text, " and others");
            return;
        }
        if (!known) {
            text_add(text, count == 0 ? ", from %s" : ", %s", ESCAPED(participant->host));
            shown[count++] = participant->host;
        }
    }
}

static bool has_host(const struct rendezvous *rendezvous, const char *host)
{
    LIST_EACH (struct participant, participant, &rendezvous->wait_list, in_wait_list) {
        if (strcmp(participant->host, host) == 0) {
            return true;
        }
    }
    return false;
}

/*
 * Names the last generation's hosts that a restart still lacks. The root cause names only the first
 * to go.
 */
static void describe_absentees(const struct rendezvous *rendezvous, struct generation *last,
                               struct text *text)
{
    enum {
        SHOWN = 4,
        /* Launchers that were started anew name no last node, and are searched by host. */
        MOST_SEARCHES = 32
    };
    LIST_EACH (struct participant, participant, &rendezvous->wait_list, in_wait_list) {
        const struct participant *former =
            (uint32_t)participant->last_node < last->participant_count
                ? last->participants[participant->last_node]
                : NULL;
        if (former != NULL && strcmp(former->host, participant->host) == 0) {
            last->members[former->first].scratch = 1;
        }
    }
    uint32_t searches = 0;
    uint32_t absent = 0;
    for (uint32_t i = 0; i < last->participant_count; i++) {
        const struct participant *former = last->participants[i];
        uint8_t *is_back = &last->members[former->first].scratch;
        if (*is_back == 0 && searches++ < MOST_SEARCHES && !has_host(rendezvous, former->host) &&
            ++absent <= SHOWN) {
            text_add(text, absent == 1 ? "; not back: %s" : ", %s", ESCAPED(former->host));
        }
        *is_back = 0;
    }
    text_add(text, absent > SHOWN ? " and others" : "");
}

static void describe_running(const struct generation *generation, struct ranks *missing,
                             struct text *text)
{
    if (generation->settings.launcher && generation_is_running(generation)) {
        text_add(text, "a place: generation %u is running on %u node%s", generation->number,
                 generation->node_count, PLURAL(generation->node_count));
        return;
    }
    for (uint32_t rank = 0; rank < generation->size; rank++) {
        const struct participant *participant = generation_participant(generation, rank);
        if (participant->settings.launcher ? participant->session != NULL
                                           : generation_is_alive(generation, rank)) {
            ranks_add(missing, rank);
        }
    }
    diagnose_ranks(generation, missing, text);
    text_add(text, " to leave generation %u", generation->number);
}

void rendezvous_describe(const struct job *job, struct ranks *missing, struct text *text)
{
    const struct rendezvous *rendezvous = &job->rendezvous;
    const struct rendezvous_settings *settings = &rendezvous_first(rendezvous)->settings;
    if (job_running(job) != NULL) {
        describe_running(job->generation, missing, text);
        return;
    }
    uint64_t present = settings->launcher ? rendezvous->wait_count : rendezvous->rank_count;
    uint32_t needed = settings->launcher ? settings->min_nodes : settings->world_size;
    struct ranks absent = {0};
    if (rendezvous->pins_taken == present && present < needed) {
        list_pins(rendezvous, PIN_FREE, &absent);
        if (absent.count == 0) {
            list_pins(rendezvous, PIN_ABANDONED, &absent);
        }
    }
    const char *noun = settings->launcher ? "node" : "rank";
    if (present >= needed && rendezvous->checks.running > 0) {
        text_add(text, "the node check");
    } else if (present >= needed) {
        text_add(text, "the last call for more %ss", noun);
    } else if (absent.count > 0) {
        text_add(text, "%s",
                 phrase_ranks(&absent, settings->launcher ? "node rank" : "rank").chars);
    } else {
        text_add(text, "%" PRIu64 " more %s%s", needed - present, noun, PLURAL(needed - present));
    }
    text_add(text, "; %" PRIu64 " of %u %ss joined", present,
             present >= needed ? rendezvous->pin_count : needed, noun);
    describe_hosts(rendezvous, text);
    if (rendezvous_is_restart(job) && present < needed) {
        describe_absentees(rendezvous, job->generation, text);
    }
    if (settings->launcher && present < needed && !rendezvous_is_restart(job) &&
        job->core->config.loopback_only) {
        text_add(text, "; the store listens on loopback only, so a node on another host needs it "
                       "at an address that both can reach");
    }
    if (settings->launcher) {
        ranks_free(&absent);
    }
    *missing = absent;
}

/* Copies and compares the identities that joins carry. */
#include "server/core/members/identity.h"

#include "server/core/members/generation.h"

#define STRINGS_OF(identity)                                                                       \
    {                                                                                              \
        &(identity)->user, &(identity)->program, &(identity)->scheduler_job, &(identity)->step     \
    }

struct kept_identity {
    Wire__Identity identity;
    Wire__Index uid;
    char strings[];
};

bool identity_fits(const Wire__Identity *identity)
{
    char *const *strings[] = STRINGS_OF(identity);
    for (size_t i = 0; i < LENGTH(strings); i++) {
        if (strlen(*strings[i]) > LONGEST_NAME) {
            return false;
        }
    }
    return true;
}

size_t identity_size(const Wire__Identity *identity)
{
    char *const *strings[] = STRINGS_OF(identity);
    size_t size = sizeof(struct kept_identity);
    for (size_t i = 0; i < LENGTH(strings); i++) {
        size += strlen(*strings[i]) + 1;
    }
    return size;
}

Wire__Identity *identity_copy(const Wire__Identity *identity)
{
    struct kept_identity *kept = malloc(identity_size(identity));
    if (kept == NULL) {
        return NULL;
    }
    kept->identity = *identity;
    kept->identity.base.n_unknown_fields = 0;
    if (identity->uid != NULL) {
        wire__index__init(&kept->uid);
        kept->uid.value = identity->uid->value;
        kept->identity.uid = &kept->uid;
    }
    char **strings[] = STRINGS_OF(&kept->identity);
    char *room = kept->strings;
    for (size_t i = 0; i < LENGTH(strings); i++) {
        size_t size = strlen(*strings[i]) + 1;
        *strings[i] = memcpy(room, *strings[i], size);
        room += size;
    }
    return &kept->identity;
}

/* ---- Comparing ---- */

static bool same(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

bool identity_same_scheduler_job(const struct participant *a, const struct participant *b)
{
    return a->identity != NULL && b->identity != NULL &&
           same(a->identity->scheduler_job, b->identity->scheduler_job);
}

static void note_first(const struct participant **first, const struct participant *member,
                       bool holds)
{
    if (*first == NULL && holds) {
        *first = member;
    }
}

bool comparison_add(struct comparison *comparison, const struct participant *member)
{
    const struct participant *newcomer = comparison->newcomer;
    if (newcomer->identity == NULL || member->identity == NULL) {
        return false;
    }
    bool same_job = identity_same_scheduler_job(member, newcomer);
    note_first(&comparison->first, member, true);
    note_first(&comparison->same_role, member, same(member->role, newcomer->role));
    note_first(&comparison->same_job, member, same_job);
    note_first(&comparison->same_step, member,
               same_job && same(member->identity->step, newcomer->identity->step));
    note_first(&comparison->whole_job, member, member->identity->job_suffices);
    note_first(&comparison->whole_step, member, member->identity->step_suffices);
    return comparison->same_role == NULL || comparison->same_step == NULL;
}

/* Adds a phrase such as `the launcher on node7 (user ada, train.py, Slurm job 41, step 3)`. */
static void describe(const struct participant *participant, struct text *text)
{
    const Wire__Identity *identity = participant->identity;
    struct phrase user = {""};
    if (identity->uid != NULL) {
        user = identity->user[0] != '\0' ? phrase_of("user %s", identity->user)
                                         : phrase_of("user %u", identity->uid->value);
    }
    const char *facts[] = {user.chars, identity->program, identity->scheduler_job, identity->step};
    const char *separator = " (";
    text_add(text, "%s", PARTICIPANT(participant));
    for (size_t i = 0; i < LENGTH(facts); i++) {
        if (facts[i][0] != '\0') {
            text_add(text, "%s%s", separator, ESCAPED(facts[i]));
            separator = ", ";
        }
    }
    text_add(text, "%s", separator[0] == ',' ? ")" : "");
}

static bool refuse(const struct participant *member, const struct participant *newcomer,
                   const char *because, struct text *why)
{
    *why = (struct text){0};
    describe(newcomer, why);
    text_add(why, " is not of the same job as ");
    describe(member, why);
    text_add(why, ", since %s; give each job a name of its own, with --rdzv-id or MUSTER_JOB",
             because);
    return false;
}

static bool same_user(const struct participant *member, const struct participant *newcomer,
                      struct text *why)
{
    const Wire__Identity *a = member->identity;
    const Wire__Identity *b = newcomer->identity;
    if (a == NULL || b == NULL || a->uid == NULL || b->uid == NULL) {
        return true;
    }
    bool named = a->user[0] != '\0' && b->user[0] != '\0';
    return (named ? same(a->user, b->user) : a->uid->value == b->uid->value) ||
           refuse(member, newcomer, "their users differ", why);
}

bool identity_may_supersede(const struct participant *member, const struct participant *newcomer,
                            struct text *why)
{
    bool is_other_job = member->identity != NULL && newcomer->identity != NULL &&
                        newcomer->settings.max_nodes == 1 &&
                        !identity_same_scheduler_job(member, newcomer) &&
                        !same(member->identity->program, newcomer->identity->program);
    return is_other_job ? refuse(member, newcomer, "their programs differ", why)
                        : same_user(member, newcomer, why);
}

/*
 * Refuses a newcomer from another allocation or step that could hold the whole job, because that is
 * a separate run, such as the next of a sweep. Smaller ones are spares.
 */
static bool check_origin(const struct comparison *comparison, struct text *why)
{
    const struct participant *newcomer = comparison->newcomer;
    if (comparison->same_step != NULL) {
        return true;
    }
    if (comparison->same_job != NULL) {
        const struct participant *rival =
            comparison->formed ? comparison->same_job : comparison->whole_step;
        return !newcomer->identity->step_suffices || rival == NULL ||
               refuse(rival, newcomer, "its own step is large enough for the whole job", why);
    }
    const struct participant *rival =
        comparison->formed ? comparison->first : comparison->whole_job;
    return !newcomer->identity->job_suffices || rival == NULL ||
           refuse(rival, newcomer, "its own allocation is large enough for the whole job", why);
}

static bool check_program(const struct comparison *comparison, struct text *why)
{
    const struct participant *newcomer = comparison->newcomer;
    bool lone = newcomer->settings.max_nodes == 1;
    /* Once the world has formed, a newcomer of any role stands in for one of the members. */
    const struct participant *peer = comparison->same_role;
    peer = peer == NULL && (lone || comparison->formed) ? comparison->first : peer;
    if (peer == NULL) {
        return true;
    }
    bool pinned = !lone && peer->node_pin != UNPINNED && newcomer->node_pin != UNPINNED;
    if (!pinned && !same(peer->identity->program, newcomer->identity->program)) {
        return refuse(peer, newcomer,
                      lone ? "their programs differ"
                           : "their programs differ, which takes a --node-rank or --role for each",
                      why);
    }
    /* A step that is too small for an elastic job may still be a run of its own. */
    bool elastic = newcomer->settings.min_nodes < newcomer->settings.max_nodes;
    const struct participant *kin =
        elastic && !pinned ? comparison->same_step : comparison->same_job;
    return peer->identity->arguments == newcomer->identity->arguments || (!lone && kin != NULL) ||
           refuse(peer, newcomer, "their programs' arguments differ", why);
}

bool comparison_admits(const struct comparison *comparison, struct text *why)
{
    const struct participant *first = comparison->first;
    const struct participant *newcomer = comparison->newcomer;
    if (first == NULL) {
        return true;
    }
    if (first->identity->standalone || newcomer->identity->standalone) {
        return refuse(first, newcomer, "a job with --standalone has no other launcher", why);
    }
    return same_user(first, newcomer, why) && check_origin(comparison, why) &&
           check_program(comparison, why);
}

/* ---- Earlier generations ---- */

bool identity_same_process(const struct participant *a, const struct participant *b)
{
    return a->identity != NULL && b->identity != NULL &&
           a->identity->process == b->identity->process;
}

bool identity_is_returning(const struct generation *generation,
                           const struct participant *participant)
{
    return generation != NULL && (uint32_t)participant->last_node < generation->participant_count &&
           identity_same_process(generation->participants[participant->last_node], participant);
}

static int compare_processes(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

/* Without memory it returns true, since erasing keys cannot be undone. */
static bool share_a_process(const struct generation *last, const struct generation *next)
{
    size_t count = last->participant_count;
    uint64_t *processes = calloc(count, sizeof *processes);
    if (processes == NULL) {
        return true;
    }
    for (size_t i = 0; i < count; i++) {
        processes[i] = participant_process(last->participants[i]);
    }
    qsort(processes, count, sizeof *processes, compare_processes);
    bool shared = false;
    for (uint32_t i = 0; i < next->participant_count && !shared; i++) {
        uint64_t process = participant_process(next->participants[i]);
        shared = process != 0 &&
                 bsearch(&process, processes, count, sizeof *processes, compare_processes) != NULL;
    }
    free(processes);
    return shared;
}

/*
 * Returns whether these workers continue the last generation's run. Without a launcher, nothing
 * announces a restart.
 */
static bool workers_run_on(const struct generation *last, const struct generation *next)
{
    const struct participant *former = last->participants[0];
    bool same_run = false;
    for (uint32_t i = 0; i < next->participant_count && !same_run; i++) {
        const Wire__Identity *identity = next->participants[i]->identity;
        same_run =
            identity != NULL &&
            (identity->restarted || (identity->step[0] != '\0' &&
                                     identity_same_scheduler_job(former, next->participants[i]) &&
                                     same(former->identity->step, identity->step)));
    }
    return same_run || share_a_process(last, next);
}

bool identity_keeps_keys(const struct generation *last, const struct generation *next)
{
    const struct participant *former = last->participants[0];
    const struct participant *participant = next->participants[0];
    if (former->identity == NULL || participant->identity == NULL ||
        !participant->identity->name_is_derived) {
        return true;
    }
    bool requeued = identity_same_scheduler_job(former, participant) &&
                    participant->identity->requeues > former->identity->requeues;
    return requeued || participant->attempt > former->attempt ||
           (!participant->settings.launcher && workers_run_on(last, next));
}

#include "sdk/bootstrap.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/random.h"

enum {
    /* Devices are compared among this many ranks of a node. */
    MOST_NEIGHBOURS = 256,
    SHOWN_DEBTORS = 3
};

/* What a rank with a GPU tells the others on its node. */
struct device_claim {
    int32_t rank;
    char name[sizeof(((struct driver *)0)->device_name)];
};

struct opening {
    struct mesh_part part;
    uint32_t id_count;
    size_t first_want;
};

/* The state of one bootstrap_run(). */
struct course {
    struct bootstrap *job;
    const struct backend *backend; /* NULL if no communicator is wanted. */
    uint32_t ranks_per_id;         /* UINT32_MAX if the library takes one id. */
    struct opening openings[MOST_PARTS];

    uint32_t offers[MOST_PARTS + 2];
    muster_view values[MOST_PARTS + 2];
    size_t offer_count;
    uint32_t *wants;
    size_t want_count, neighbour_count;
    uint64_t token;
    struct device_claim claim;
    char *own_ids;
    muster_list received;
};

uint64_t token_new(void)
{
    uint64_t token = 0;
    random_fill(&token, sizeof token);
    return token | 1;
}

uint64_t token_read(muster_view offered)
{
    uint64_t token = 0;
    if (offered.size == sizeof token) {
        memcpy(&token, offered.data, sizeof token);
    }
    return token;
}

static uint32_t count_ids(const struct course *course, uint32_t size)
{
    return course->backend->id_size == 0 ? 0 : (size - 1) / course->ranks_per_id + 1;
}

/* The rank that NCCL expects to have made id `index`. */
static uint32_t id_maker(uint32_t index, uint32_t id_count, uint32_t size)
{
    return index * (size / id_count) + MIN(index, size % id_count);
}

static bool makes_id(const struct course *course, const struct mesh_part *part)
{
    uint32_t count = count_ids(course, part->size);
    for (uint32_t i = 0; i < count; i++) {
        if (id_maker(i, count, part->size) == part->rank) {
            return true;
        }
    }
    return false;
}

/* Settles the backend. A rank without a cell does so too, to agree on the terms. */
static muster_status choose_backend(struct course *course, muster_error *error)
{
    struct wish *wish = &course->job->wish;
    struct engine *probe = NULL;
    muster_status status = engine_new(wish, &probe, error);
    if (status == MUSTER_OK) {
        const struct driver *driver = engine_driver(probe);
        course->backend = wish->backend = engine_backend(probe);
        course->ranks_per_id = driver->takes_many_ids ? wish->ranks_per_id : UINT32_MAX;
        course->claim.rank = muster_rank(muster_world(course->job->parent));
        memcpy(course->claim.name, driver->device_name, sizeof course->claim.name);
        engine_release(probe);
    }
    return status;
}

static muster_status prepare_comms(struct course *course, muster_error *error)
{
    struct bootstrap *job = course->job;
    int32_t cell = layout_cell(job->layout, muster_rank(job->parent));
    struct mesh_part parts[MOST_PARTS];
    size_t count = cell < 0 ? 0 : mesh_plan(job->layout, job->wanted, (uint32_t)cell, parts);
    for (size_t i = 0; i < count; i++) {
        size_t first = 0;
        while (job->groups[first] != job->groups[i]) {
            first++;
        }
        if (first < i) {
            continue;
        }
        muster_status status =
            comm_new(job->groups[i], &job->wish, &job->comms[job->comm_count], error);
        if (status != MUSTER_OK) {
            return status;
        }
        course->openings[job->comm_count++] =
            (struct opening){.part = parts[i], .id_count = count_ids(course, parts[i].size)};
    }
    return MUSTER_OK;
}

static void offer(struct course *course, uint32_t slot, const void *data, size_t size)
{
    course->offers[course->offer_count] = slot;
    course->values[course->offer_count++] = muster_data(data, size);
}

static muster_status trade_ids(struct course *course, size_t index, muster_error *error)
{
    struct opening *opening = &course->openings[index];
    const struct mesh_part *part = &opening->part;
    opening->first_want = course->want_count;
    for (uint32_t i = 0; i < opening->id_count; i++) {
        uint32_t maker = id_maker(i, opening->id_count, part->size);
        course->wants[course->want_count++] = part->slot + maker * part->slot_stride;
    }
    if (!makes_id(course, part)) {
        return MUSTER_OK;
    }
    char *id = course->own_ids + index * course->backend->id_size;
    offer(course, part->slot + part->rank * part->slot_stride, id, course->backend->id_size);
    return course->backend->make_id(engine_driver(course->job->comms[index]->engine), id, error);
}

static void trade_devices(struct course *course)
{
    const struct wish *wish = &course->job->wish;
    uint64_t first =
        SLOT_FIRST_DEVICE + (uint64_t)muster_node_rank(course->job->parent) * MOST_NEIGHBOURS;
    if (course->claim.name[0] == '\0' || course->job->comm_count == 0 || wish->local_size < 2 ||
        wish->local_size > MOST_NEIGHBOURS || first > UINT32_MAX - MOST_NEIGHBOURS) {
        return;
    }
    offer(course, (uint32_t)first + (uint32_t)wish->local_rank, &course->claim,
          sizeof course->claim);
    course->neighbour_count = (size_t)wish->local_size;
    for (uint32_t i = 0; i < course->neighbour_count; i++) {
        course->wants[course->want_count++] = (uint32_t)first + i;
    }
}

/* The wants are the ids, then the token, then the neighbours' devices. */
static muster_status plan_trade(struct course *course, muster_error *error)
{
    const struct bootstrap *job = course->job;
    size_t most_wants = 1 + MOST_NEIGHBOURS;
    for (size_t i = 0; i < job->comm_count; i++) {
        most_wants += course->openings[i].id_count;
    }
    course->wants = calloc(most_wants, sizeof *course->wants);
    course->own_ids = calloc(job->comm_count * course->backend->id_size + 1, 1);
    if (course->wants == NULL || course->own_ids == NULL) {
        return error_no_memory(error);
    }
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < job->comm_count && status == MUSTER_OK; i++) {
        status = trade_ids(course, i, error);
    }
    if (job->parent->rank == 0) {
        course->token = token_new();
        offer(course, SLOT_TOKEN, &course->token, sizeof course->token);
    }
    course->wants[course->want_count++] = SLOT_TOKEN;
    trade_devices(course);
    return status;
}

static void add_terms(const struct course *course, struct text *terms)
{
    const struct bootstrap *job = course->job;
    if (job->is_mesh) {
        layout_add_terms(job->layout, terms);
    }
    if (course->backend == NULL) {
        return;
    }
    text_add(terms, "%s%s", job->is_mesh ? "; " : "", course->backend->name);
    struct family family = {.layout = job->layout, .axes = job->wanted & (PLAN_WHOLE - 1)};
    if (family.axes != (1U << job->layout->axis_count) - 1) {
        text_add(terms, " on %s", family.axes != 0 ? phrase_family(&family).chars : "no axis");
    }
    text_add(terms, "%s", job->wanted & PLAN_WHOLE ? " and the whole" : "");
    if (job->layout->size > course->ranks_per_id) {
        text_add(terms, "; %u ranks per id", course->ranks_per_id);
    }
}

/* Adds the groups whose ids `rank` of the parent was to bring. */
static void add_debts(const struct course *course, int rank, struct text *groups)
{
    const struct bootstrap *job = course->job;
    int32_t cell = layout_cell(job->layout, rank);
    struct mesh_part parts[MOST_PARTS];
    size_t count = cell < 0 ? 0 : mesh_plan(job->layout, job->wanted, (uint32_t)cell, parts);
    for (size_t i = 0; i < count; i++) {
        struct family family = {.layout = job->layout, .axes = parts[i].axes};
        if (parts[i].size > 1 && makes_id(course, &parts[i])) {
            text_add(groups, "%s%s", groups->length > 0 ? " and " : "",
                     job->is_mesh ? phrase_group(&family, (uint32_t)cell).chars
                                  : QUOTED(job->parent->name));
        }
    }
}

static void name_debtors(const struct course *course, muster_error *error)
{
    const struct ranks *members = NULL;
    if (course->backend == NULL || group_members(course->job->parent, &members, NULL) != 0) {
        return;
    }
    struct text message = {0};
    text_add(&message, "%s", error->message);
    int shown = 0;
    for (int i = 0, late = 0; shown < SHOWN_DEBTORS && (late = muster_error_rank(error, i)) >= 0;
         i++) {
        struct text groups = {0};
        add_debts(course, ranks_index(members, (uint32_t)late), &groups);
        if (groups.length > 0) {
            text_add(&message, "; rank %d owes the %s id of group %s", late, course->backend->name,
                     groups.chars);
            shown++;
        }
    }
    memcpy(error->message, message.chars, sizeof error->message);
}

static muster_status trade(struct course *course, muster_error *error)
{
    const struct bootstrap *job = course->job;
    struct text terms = {0};
    add_terms(course, &terms);
    struct exchange exchange = {
        .name = job->name,
        .terms = terms.chars,
        .is_mesh = job->is_mesh,
        .offers = course->offers,
        .values = course->values,
        .offer_count = course->offer_count,
        .wants = course->wants,
        .want_count = course->want_count,
    };
    muster_status status =
        group_exchange(job->parent, &exchange, job->deadline_ms, &course->received, error);
    if (status == MUSTER_TIMEOUT) {
        name_debtors(course, error);
    }
    return status;
}

static bool read_claim(const struct course *course, size_t neighbour, struct device_claim *claim)
{
    muster_view item =
        course->received.items[course->want_count - course->neighbour_count + neighbour];
    if (item.size == sizeof *claim) {
        memcpy(claim, item.data, sizeof *claim);
        claim->name[sizeof claim->name - 1] = '\0';
    }
    return item.size == sizeof *claim;
}

static muster_status compare_devices(const struct course *course, muster_error *error)
{
    struct device_claim one;
    struct device_claim other;
    for (size_t i = 0; i < course->neighbour_count; i++) {
        struct ranks sharers = {0};
        for (size_t j = i; j < course->neighbour_count && read_claim(course, i, &one); j++) {
            if (read_claim(course, j, &other) && strcmp(one.name, other.name) == 0) {
                ranks_add(&sharers, (uint32_t)other.rank);
            }
        }
        bool shared = sharers.count > 1;
        if (shared) {
            error_set(error, MUSTER_CONFLICT,
                      "%s on %s use the same GPU, %s; let each see only its own, or set "
                      "the config's device",
                      RANKS(&sharers), ESCAPED(muster_host(course->job->parent)),
                      ESCAPED(one.name));
            error_blame(error, &sharers);
        }
        ranks_free(&sharers);
        if (shared) {
            return MUSTER_CONFLICT;
        }
    }
    return MUSTER_OK;
}

static struct phrase phrase_tag(const struct course *course, size_t index)
{
    return phrase_of("%s/%016" PRIx64 "/%u", course->backend->name, course->token,
                     course->openings[index].part.slot);
}

static muster_status open_comm(const struct course *course, size_t index, struct watchdog watchdog,
                               muster_error *error)
{
    const struct opening *opening = &course->openings[index];
    muster_comm *comm = course->job->comms[index];
    size_t id_size = course->backend->id_size;
    char *ids = malloc(opening->id_count * id_size + 1);
    if (ids == NULL) {
        return error_no_memory(error);
    }
    for (uint32_t i = 0; i < opening->id_count; i++) {
        muster_view id = course->received.items[opening->first_want + i];
        if (id.size != id_size) {
            free(ids);
            return error_set(error, MUSTER_PROTOCOL, "an id of group %s has %zu bytes, not %zu",
                             QUOTED(comm->group->name), id.size, id_size);
        }
        memcpy(ids + i * id_size, id.data, id_size);
    }
    struct phrase tag = phrase_tag(course, index);
    struct phrase task =
        phrase_of("opening %s for group %s", course->backend->name, QUOTED(comm->group->name));
    watchdog.task = task.chars;
    struct founding founding = {comm->group, comm->group->rank, comm->group->size, tag.chars,
                                ids,         opening->id_count};
    muster_status status = engine_run(
        comm->engine, &(struct job){.founding = &founding, .memory = ids}, &watchdog, error);
    if (status == MUSTER_OK) {
        free(ids);
    }
    return status;
}

/* All ranks open their communicators in the order of the plan, so none waits in a circle. */
static muster_status open_comms(struct course *course, muster_error *error)
{
    const struct bootstrap *job = course->job;
    course->token =
        token_read(course->received.items[course->want_count - course->neighbour_count - 1]);
    struct watchdog watchdog = {
        .group = job->parent, .deadline_ms = job->deadline_ms, .token = course->token};
    muster_status status = compare_devices(course, error);
    size_t opened = 0;
    while (status == MUSTER_OK && opened < job->comm_count) {
        status = open_comm(course, opened, watchdog, error);
        opened += status == MUSTER_OK;
    }
    if (status != MUSTER_OK) {
        watchdog_report(&watchdog, error);
    }
    for (size_t i = opened; i < job->comm_count && course->backend->meets; i++) {
        group_forfeit(job->comms[i]->group, phrase_tag(course, i).chars, error, NULL);
    }
    return status;
}

static muster_status run(struct course *course, muster_error *error)
{
    const struct bootstrap *job = course->job;
    if (job->wanted == 0) {
        return trade(course, error);
    }
    muster_status status = choose_backend(course, error);
    status = status != MUSTER_OK ? status : prepare_comms(course, error);
    status = status != MUSTER_OK ? status : plan_trade(course, error);
    if (status != MUSTER_OK) {
        return group_forfeit(job->parent, job->name, error, error);
    }
    status = trade(course, error);
    return status != MUSTER_OK ? status : open_comms(course, error);
}

muster_status bootstrap_run(struct bootstrap *bootstrap, muster_error *error)
{
    struct course course = {.job = bootstrap};
    muster_error cause;
    muster_status status = run(&course, &cause);
    muster_list_free(&course.received);
    free(course.wants);
    free(course.own_ids);
    if (status == MUSTER_OK) {
        return MUSTER_OK;
    }
    /* The peers may never finish theirs, so nothing is closed in good order. */
    for (size_t i = 0; i < bootstrap->comm_count; i++) {
        engine_stop(bootstrap->comms[i]->engine, true);
    }
    while (bootstrap->comm_count > 0) {
        muster_comm_free(bootstrap->comms[--bootstrap->comm_count]);
    }
    return error_copy(error, &cause);
}

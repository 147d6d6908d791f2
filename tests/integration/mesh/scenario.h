/* What each rank of a test does. A failed expectation ends the process. */
#pragma once

#include "base/text.h"
#include "muster/muster.h"

struct rank {
    muster_group *world;
    int rank, size;
    muster_comm_config comm; /* From the command line. */
    muster_mesh_config mesh; /* Points to `comm`. */
    muster_error error;
};

_Noreturn void fail(const struct rank *me, const char *file, int line, const char *what);

/* These need a `me` in scope. */
#define EXPECT(condition) ((condition) ? (void)0 : fail(me, __FILE__, __LINE__, #condition))
#define OK(call) EXPECT((call) == MUSTER_OK)
#define FAILS(call, status, words)                                                                 \
    EXPECT((call) == (status) && strstr(me->error.message, words) != NULL)

/* The usual last arguments. */
#define WAIT MUSTER_DEFAULT_TIMEOUT
#define WHY (&me->error)

/* Sums the world ranks over the communicator, and compares that with its group's members. */
void expect_sum(struct rank *me, muster_comm *comm);

/* For 8 ranks. */
void scenario_views(struct rank *me);
void scenario_layouts(struct rank *me);
void scenario_names(struct rank *me);
void scenario_refusals(struct rank *me);

/* For any even number of ranks. */
void scenario_axes(struct rank *me);
void scenario_operations(struct rank *me);
void scenario_splits(struct rank *me);
void scenario_pairs(struct rank *me);
void scenario_abort(struct rank *me);

/* For tests that read the output, and harm a rank. */
void scenario_report(struct rank *me);
void scenario_idle(struct rank *me);
void scenario_retry(struct rank *me);
void scenario_free(struct rank *me);
void scenario_unmatched(struct rank *me);
void scenario_stray(struct rank *me);
void scenario_handles(struct rank *me);

/* For 4 ranks, of which rank 1 dies. The job must keep its survivors. */
void scenario_loss_in_init(struct rank *me);
void scenario_loss_in_connect(struct rank *me);
void scenario_loss_in_allreduce(struct rank *me);
void scenario_loss_in_shrink(struct rank *me);
void scenario_loss_in_free(struct rank *me);
void scenario_loss_elsewhere(struct rank *me);
void scenario_given_up(struct rank *me);
void scenario_shrink(struct rank *me);
void scenario_alarm(struct rank *me);
void scenario_replay(struct rank *me);

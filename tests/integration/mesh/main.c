/* mesh_ranks [--threads N] [--nonblocking] [--ranks-per-id N] [--device N] [--wait MS] SCENARIO...
 */
#include <getopt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "scenario.h"

static const struct {
    const char *name;
    void (*run)(struct rank *me);
} SCENARIOS[] = {
    {"views", scenario_views},
    {"layouts", scenario_layouts},
    {"names", scenario_names},
    {"refusals", scenario_refusals},
    {"axes", scenario_axes},
    {"operations", scenario_operations},
    {"splits", scenario_splits},
    {"pairs", scenario_pairs},
    {"abort", scenario_abort},
    {"report", scenario_report},
    {"idle", scenario_idle},
    {"retry", scenario_retry},
    {"free", scenario_free},
    {"unmatched", scenario_unmatched},
    {"stray", scenario_stray},
    {"handles", scenario_handles},
    {"loss_in_init", scenario_loss_in_init},
    {"loss_in_connect", scenario_loss_in_connect},
    {"loss_in_allreduce", scenario_loss_in_allreduce},
    {"loss_in_shrink", scenario_loss_in_shrink},
    {"loss_in_free", scenario_loss_in_free},
    {"loss_elsewhere", scenario_loss_elsewhere},
    {"given_up", scenario_given_up},
    {"shrink", scenario_shrink},
    {"alarm", scenario_alarm},
    {"replay", scenario_replay},
};

struct thread {
    pthread_t id;
    muster_config config;
    struct rank me;
    char **scenarios;
};

void fail(const struct rank *me, const char *file, int line, const char *what)
{
    fprintf(stderr, "rank %d: %s:%d: %s\nlast error: %s: %s\n", me->rank, file, line, what,
            muster_status_name(me->error.status), me->error.message);
    _exit(1);
}

static void *run_rank(void *argument)
{
    struct thread *thread = argument;
    struct rank *me = &thread->me;
    OK(muster_join(&thread->config, &me->world, WHY));
    me->rank = muster_rank(me->world);
    me->size = muster_size(me->world);
    me->mesh.comm = &me->comm;
    for (char **name = thread->scenarios; *name != NULL; name++) {
        size_t i = 0;
        while (strcmp(SCENARIOS[i].name, *name) != 0) {
            EXPECT(++i < LENGTH(SCENARIOS));
        }
        SCENARIOS[i].run(me);
        muster_print_on_master(me->world, stdout, "passed: %s\n", *name);
    }
    muster_leave(me->world);
    printf("rank %d is done\n", me->rank);
    return NULL;
}

int main(int argc, char **argv)
{
    static const struct option OPTIONS[] = {
        {"threads", required_argument, NULL, 't'},      {"nonblocking", no_argument, NULL, 'n'},
        {"ranks-per-id", required_argument, NULL, 'r'}, {"device", required_argument, NULL, 'd'},
        {"wait", required_argument, NULL, 'w'},         {0},
    };
    static struct thread threads[16];
    struct rank model = {.comm = MUSTER_COMM_CONFIG_INIT, .mesh = MUSTER_MESH_CONFIG_INIT};
    int count = 1;
    for (int option = 0; (option = getopt_long(argc, argv, "", OPTIONS, NULL)) != -1;) {
        int number = optarg != NULL ? (int)strtol(optarg, NULL, 10) : 0;
        count = option == 't' ? MIN(number, (int)LENGTH(threads)) : count;
        model.comm.nonblocking |= option == 'n';
        model.comm.ranks_per_id = option == 'r' ? number : model.comm.ranks_per_id;
        model.comm.device = option == 'd' ? number : model.comm.device;
        model.mesh.timeout_ms = option == 'w' ? number : model.mesh.timeout_ms;
        if (option == '?') {
            return 2;
        }
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 0; i < count; i++) {
        struct thread *thread = &threads[i];
        *thread =
            (struct thread){.config = MUSTER_CONFIG_INIT, .me = model, .scenarios = argv + optind};
        thread->config.threads = count;
        thread->config.thread = i;
        if (pthread_create(&thread->id, NULL, run_rank, thread) != 0) {
            return 1;
        }
    }
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i].id, NULL);
    }
    return 0;
}

/* Hosts libpmix's server, and passes what it asks of its host on to the gateway. */
#include "run/mpi/pmix_server.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/library.h"
#include "base/file.h"
#include "base/ranks.h"
#include "run/mpi/pmix_abi.h"
#include "run/mpi/variables.h"
#include "run/os/path.h"

enum {
    GATEWAY = STDIN_FILENO,
    FINALIZE_S = 10
};

#define INFO(name, kind, member, content)                                                          \
    ((struct pmix_abi_info){name, .value = {.type = PMIX_ABI_##kind, .member = (content)}})

/* A request of the library that waits for the gateway's answer. */
struct pmix_callback {
    pmix_abi_data_ready *ready; /* Takes the answer's data. */
    pmix_abi_done *done;        /* Is called instead if the answer has no data. */
    void *context;
};

/* ---- The socket to the gateway ---- */

/* The main thread sends only until workers start, and the library's thread only after that. */
static void send_message(struct pmix_message message, struct span first, struct span second)
{
    message.size = first.length + second.length;
    file_write_all(GATEWAY, (const char *)&message, sizeof message);
    file_write_all(GATEWAY, first.chars, first.length);
    file_write_all(GATEWAY, second.chars, second.length);
}

static void send_about(enum pmix_message_kind kind, uint32_t rank, struct span body)
{
    send_message((struct pmix_message){.kind = kind, .rank = rank}, body, (struct span){0});
}

static bool receive(void *data, size_t size)
{
    for (ssize_t part = 0; size > 0; size -= (size_t)part, data = (char *)data + part) {
        part = read(GATEWAY, data, size);
        if (part <= 0) {
            return false;
        }
    }
    return true;
}

static _Noreturn void fail(const char *reason)
{
    send_about(PMIX_MESSAGE_FAILED, 0, (struct span){reason, strlen(reason)});
    _exit(EXIT_FAILURE);
}

static void *need(void *memory)
{
    if (memory == NULL) {
        fail("out of memory");
    }
    return memory;
}

/* ---- What the library asks ---- */

static int on_client_connected(const struct pmix_abi_proc *proc)
{
    send_about(PMIX_MESSAGE_INIT, proc->rank, (struct span){0});
    return PMIX_ABI_DONE;
}

static int on_client_finalized(const struct pmix_abi_proc *proc)
{
    send_about(PMIX_MESSAGE_FINALIZE, proc->rank, (struct span){0});
    return PMIX_ABI_DONE;
}

static int on_abort(const struct pmix_abi_proc *proc, void *object, int status)
{
    (void)object;
    struct pmix_message message = {PMIX_MESSAGE_ABORT, proc->rank, .code = status};
    send_message(message, (struct span){0}, (struct span){0});
    return PMIX_ABI_DONE;
}

static int on_spawn(const struct pmix_abi_proc *proc)
{
    send_about(PMIX_MESSAGE_SPAWN, proc->rank, (struct span){0});
    return PMIX_ABI_NOT_SUPPORTED;
}

/* The library removes a killed rank's files only if its host provides this function. */
static int on_job_control(void)
{
    return PMIX_ABI_NOT_SUPPORTED;
}

static struct pmix_callback *callback_new(struct pmix_callback callback)
{
    return memcpy(need(malloc(sizeof callback)), &callback, sizeof callback);
}

/* Open MPI 5 leaves it to the launcher to print its errors. */
static void on_log(const struct pmix_abi_proc *proc, const struct pmix_abi_info *infos,
                   size_t count, const void *directives, size_t directive_count,
                   pmix_abi_done *done, void *context)
{
    (void)directives;
    (void)directive_count;
    bool has_text =
        count > 0 && infos->value.type == PMIX_ABI_STRING && infos->value.string != NULL;
    const char *text = has_text ? infos->value.string : "";
    /* To call `done` from here would deadlock. */
    struct pmix_message message = {
        PMIX_MESSAGE_LOG, proc->rank,
        .tag = callback_new((struct pmix_callback){.done = done, .context = context})};
    send_message(message, (struct span){text, strlen(text)}, (struct span){0});
}

static int on_fence(const struct pmix_abi_proc *procs, size_t count, const void *infos,
                    size_t info_count, char *data, size_t size, pmix_abi_data_ready *ready,
                    void *context)
{
    (void)infos;
    (void)info_count;
    uint32_t *members = need(calloc(count + 1, sizeof *members));
    for (size_t i = 0; i < count; i++) {
        members[i] = procs[i].rank;
    }
    qsort(members, count, sizeof *members, compare_uint32);
    count = count == 0 || members[count - 1] == PMIX_ABI_ALL_RANKS ? 0 : count;
    send_message(
        (struct pmix_message){
            .kind = PMIX_MESSAGE_FENCE,
            .member_count = (uint32_t)count,
            .tag = callback_new((struct pmix_callback){.ready = ready, .context = context})},
        (struct span){(char *)members, count * sizeof *members}, (struct span){data, size});
    free(members);
    return PMIX_ABI_SUCCESS;
}

static int on_direct_modex(const struct pmix_abi_proc *proc, const void *infos, size_t info_count,
                           pmix_abi_data_ready *ready, void *context)
{
    (void)infos;
    (void)info_count;
    if (proc->rank > INT32_MAX) {
        /* The library asks about a whole job, and has all of this one's data. */
        return PMIX_ABI_NOT_SUPPORTED;
    }
    struct pmix_message message = {
        PMIX_MESSAGE_FETCH, proc->rank,
        .tag = callback_new((struct pmix_callback){.ready = ready, .context = context})};
    send_message(message, (struct span){0}, (struct span){0});
    return PMIX_ABI_SUCCESS;
}

// NOLINTNEXTLINE(readability-non-const-parameter): libpmix gives the type.
static void on_committed(int status, char *data, size_t size, void *rank)
{
    if (status == PMIX_ABI_SUCCESS) {
        send_about(PMIX_MESSAGE_PUBLISH, (uint32_t)(uintptr_t)rank, (struct span){data, size});
    }
}

/* ---- Setting up ---- */

static void load(struct pmix_abi *pmix, const struct pmix_job *job)
{
#define SYMBOL(name, member)                                                                       \
    {                                                                                              \
        name, offsetof(struct pmix_abi, member), false                                             \
    }
    static const struct symbol SYMBOLS[] = {
        SYMBOL("PMIx_server_init", init),
        SYMBOL("PMIx_server_finalize", finalize),
        SYMBOL("PMIx_server_register_nspace", register_nspace),
        SYMBOL("PMIx_server_register_client", register_client),
        SYMBOL("PMIx_server_setup_fork", setup_fork),
        SYMBOL("PMIx_server_dmodex_request", dmodex_request),
        SYMBOL("PMIx_Error_string", error_string),
    };
    muster_error error;
    if (library_load(&(struct library){.title = "libpmix, which Open MPI needs",
                                       .variable = "MUSTER_PMIX_LIBRARY",
                                       .files = {"libpmix.so.2"},
                                       .beside = job->beside,
                                       .symbols = SYMBOLS,
                                       .symbol_count = LENGTH(SYMBOLS)},
                     pmix, &error) != MUSTER_OK) {
        fail(error.message);
    }
}

static void check(const struct pmix_abi *pmix, const char *step, int status)
{
    if (status != PMIX_ABI_SUCCESS && status != PMIX_ABI_DONE) {
        fail(PHRASE("libpmix could not %s (%s); name another in MUSTER_PMIX_LIBRARY", step,
                    pmix->error_string(status)));
    }
}

static int compare_names(const void *left, const void *right)
{
    const struct mpi_node *a = *(struct mpi_node *const *)left;
    const struct mpi_node *b = *(struct mpi_node *const *)right;
    int order = strcmp(a->name, b->name);
    return order != 0 ? order : COMPARE(a, b);
}

/* libpmix tells nodes apart by their names, cuts those at a dot, and lists them with commas. */
static void make_names_distinct(struct mpi_node *nodes, uint32_t count)
{
    struct mpi_node **sorted = need(calloc(count, sizeof(struct mpi_node *)));
    for (uint32_t i = 0; i < count; i++) {
        nodes[i].name[strcspn(nodes[i].name, ".,:;[")] = '\0';
        sorted[i] = &nodes[i];
    }
    qsort(sorted, count, sizeof(struct mpi_node *), compare_names);
    for (uint32_t i = count; i-- > 0;) {
        char *name = sorted[i]->name;
        if (name[0] == '\0' || (i > 0 && strcmp(name, sorted[i - 1]->name) == 0)) {
            size_t length = MIN(strlen(name), sizeof nodes->name - 16);
            snprintf(name + length, sizeof nodes->name - length, "_%u",
                     (uint32_t)(sorted[i] - nodes));
        }
    }
    free(sorted);
}

/* Returns "node0,node1" in `names` and "0,1;2,3" in `ranks`. The caller frees both. */
static void write_maps(const struct mpi_node *nodes, uint32_t count, char **names, char **ranks)
{
    size_t sizes[2];
    FILE *name_map = need(open_memstream(names, &sizes[0]));
    FILE *rank_map = need(open_memstream(ranks, &sizes[1]));
    for (uint32_t node = 0, rank = 0; node < count; node++) {
        fprintf(name_map, node > 0 ? ",%s" : "%s", nodes[node].name);
        for (uint32_t i = 0; i < nodes[node].size; i++) {
            fprintf(rank_map, i > 0 ? ",%u" : node > 0 ? ";%u" : "%u", rank++);
        }
    }
    if (fclose(name_map) != 0 || fclose(rank_map) != 0) {
        fail("out of memory");
    }
}

static void start(const struct pmix_abi *pmix, const struct pmix_job *job, const char *host)
{
    static struct pmix_abi_host HOST = {.client_connected = on_client_connected,
                                        .client_finalized = on_client_finalized,
                                        .abort = on_abort,
                                        .fence_nb = on_fence,
                                        .direct_modex = on_direct_modex,
                                        .spawn = on_spawn,
                                        .log = on_log,
                                        .job_control = on_job_control};
    struct pmix_abi_info infos[] = {
        INFO("pmix.srvr.tmpdir", STRING, string, job->folder),
        INFO("pmix.sys.tmpdir", STRING, string, job->folder),
        INFO("pmix.hname", STRING, string, host),
        /* Without this, each rank explores the hardware itself. */
        INFO("pmix.srvr.share", BOOL, flag, true),
    };
    /* The other stores of job data need the same release of libpmix in server and client. */
    setenv("PMIX_MCA_gds", "hash", 0);
    mpi_unset_variables();
    mkdir(job->folder, S_IRWXU);
    check(pmix, "start", pmix->init(&HOST, infos, LENGTH(infos)));
}

static void register_job(const struct pmix_abi *pmix, const struct pmix_job *job,
                         const struct mpi_node *nodes)
{
    char *names = NULL;
    char *ranks = NULL;
    write_maps(nodes, job->node_count, &names, &ranks);
    struct pmix_abi_info infos[] = {
        INFO("pmix.jobid", STRING, string, job->nspace),
        INFO("pmix.univ.size", UINT32, number, job->world_size),
        INFO("pmix.job.size", UINT32, number, job->world_size),
        INFO("pmix.max.size", UINT32, number, job->world_size),
        INFO("pmix.job.napps", UINT32, number, 1),
        INFO("pmix.appnum", UINT32, number, 0),
        INFO("pmix.num.nodes", UINT32, number, job->node_count),
        INFO("pmix.nmap", STRING, string, names),
        INFO("pmix.pmap", STRING, string, ranks),
        INFO("pmix.local.size", UINT32, number, job->local_size),
        INFO("pmix.lldr", RANK, number, job->first_rank),
        INFO("pmix.tmpdir", STRING, string, job->folder),
        INFO("pmix.nsdir", STRING, string, job->folder),
        INFO("pmix.tdir.rmclean", BOOL, flag, true),
    };
    check(
        pmix, "register the job",
        pmix->register_nspace(job->nspace, (int)job->local_size, infos, LENGTH(infos), NULL, NULL));
    free(names);
    free(ranks);
}

static void register_rank(const struct pmix_abi *pmix, const struct pmix_job *job, uint32_t rank)
{
    struct pmix_abi_proc proc = {.rank = rank};
    memcpy(proc.nspace, job->nspace, sizeof job->nspace);
    char **variables = NULL;
    check(pmix, "register a rank",
          pmix->register_client(&proc, geteuid(), getegid(), NULL, NULL, NULL));
    check(pmix, "set up a rank", pmix->setup_fork(&proc, &variables));
    for (char **each = variables; each != NULL && *each != NULL; each++) {
        send_about(PMIX_MESSAGE_VARIABLES, rank, (struct span){*each, strlen(*each) + 1});
        free(*each);
    }
    free(variables);
    if (job->node_count > 1) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it is only turned back into the rank.
        void *context = (void *)(uintptr_t)rank;
        check(pmix, "await a rank's data", pmix->dmodex_request(&proc, on_committed, context));
    }
}

/*
 * Open MPI names its shared memory by host and local rank, so two launchers on one machine would
 * map each other's. A folder for each keeps them apart.
 */
static void set_shared_memory_folder(const struct pmix_job *job)
{
    static const char *const COMPONENTS[] = {"btl_vader", "btl_sm", "osc_sm", "osc_rdma"};
    for (size_t i = 0; i < LENGTH(COMPONENTS); i++) {
        struct phrase name = phrase_of("OMPI_MCA_%s_backing_directory", COMPONENTS[i]);
        struct phrase variable = phrase_of("%s=%s", name.chars, job->shared_memory);
        for (uint32_t k = 0; k < job->local_size && getenv(name.chars) == NULL; k++) {
            send_about(PMIX_MESSAGE_VARIABLES, job->first_rank + k,
                       (struct span){variable.chars, strlen(variable.chars) + 1});
        }
    }
}

static void hand_on_answers(void)
{
    for (struct pmix_message answer; receive(&answer, sizeof answer);) {
        struct pmix_callback *callback = answer.tag;
        char *data = need(malloc(answer.size + 1));
        if (!receive(data, answer.size)) {
            free(data);
            return;
        }
        int status = answer.code == 0 ? PMIX_ABI_SUCCESS : PMIX_ABI_ERROR;
        if (callback->ready != NULL) {
            callback->ready(status, answer.size > 0 ? data : NULL, answer.size, callback->context,
                            free, data);
        } else {
            free(data);
        }
        if (callback->done != NULL) {
            callback->done(status, callback->context);
        }
        free(callback);
    }
}

void pmix_server_main(void)
{
    /* Signals meant for the launcher or the workers must not end it before they do. */
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGALRM);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    prctl(PR_SET_NAME, PMIX_SERVER_NAME);

    struct pmix_job job;
    struct mpi_node *nodes =
        receive(&job, sizeof job) ? need(calloc(job.node_count, sizeof *nodes)) : NULL;
    if (nodes == NULL || !receive(nodes, job.node_count * sizeof *nodes)) {
        _exit(EXIT_FAILURE);
    }
    struct pmix_abi pmix;
    load(&pmix, &job);
    make_names_distinct(nodes, job.node_count);
    start(&pmix, &job, nodes[job.node_rank].name);
    register_job(&pmix, &job, nodes);
    free(nodes);
    for (uint32_t i = 0; i < job.local_size; i++) {
        register_rank(&pmix, &job, job.first_rank + i);
    }
    bool has_shared_memory = mkdir(job.shared_memory, S_IRWXU) == 0;
    if (has_shared_memory) {
        set_shared_memory_folder(&job);
    }
    send_about(PMIX_MESSAGE_READY, 0, (struct span){0});
    hand_on_answers();
    if (has_shared_memory) {
        path_remove_tree(job.shared_memory);
    }
    alarm(FINALIZE_S);
    pmix.finalize();
    _exit(EXIT_SUCCESS);
}

/* Finds this user's launchers in /proc/net/unix, and asks them and the store for their jobs. */
#include "storectl/discovery.h"

#include <stdio.h>
#include <sys/un.h>

#include "base/array.h"
#include "link/control_socket.h"

/* ---- Finding launchers ---- */

/* Returns the pid that listens at an abstract socket, or -1 if it is not this user's. */
static pid_t listener_pid(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strnlen(name, sizeof address.sun_path);
    memcpy(address.sun_path + 1, name + 1, length - 1);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    struct ucred peer = {0};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        return -1;
    }
    bool own = connect(fd, (struct sockaddr *)&address, size) == 0 &&
               getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
               peer.uid == geteuid();
    close(fd);
    return own ? peer.pid : -1;
}

static bool add_source(struct discovery *discovery, struct phrase addr, pid_t launcher)
{
    if (!ARRAY_RESERVE(discovery->sources, discovery->capacity, discovery->count + 1)) {
        return false;
    }
    discovery->sources[discovery->count++] =
        (struct job_source){.discovery = discovery, .addr = addr, .launcher = launcher};
    return true;
}

static bool add_launchers(struct discovery *discovery)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    if (sockets == NULL) {
        return true;
    }
    struct phrase prefix = control_socket_prefix();
    bool fits = true;
    for (char line[TEXT_CAPACITY]; fits && fgets(line, sizeof line, sockets) != NULL;) {
        /* The columns are Num, RefCount, Protocol, Flags, Type, St, Inode and Path. */
        char flags[9];
        char name[64];
        if (sscanf(line, "%*s %*s %*s %8s %*s %*s %*s %63s", flags, name) == 2 &&
            strcmp(flags, "00010000") == 0 /* It listens. */ &&
            strncmp(name, prefix.chars, strlen(prefix.chars)) == 0) {
            pid_t pid = listener_pid(name);
            fits = pid < 0 || add_source(discovery, phrase_of("unix:%s", name), pid);
        }
    }
    fclose(sockets);
    return fits;
}

/* ---- Asking them ---- */

static void on_status(void *context, const Wire__Reply *reply)
{
    struct job_source *source = context;
    struct discovery *discovery = source->discovery;
    const Wire__Welcome *welcome = link_welcome(source->link);
    source->store = welcome != NULL ? welcome->store : 0;
    struct blob *copy = reply->status != NULL ? message_encode(&reply->status->base) : NULL;
    if (copy != NULL) {
        source->status =
            message_decode(&wire__status__descriptor, copy->data, copy->size, &discovery->arena);
        blob_drop(copy);
    } else if (reply->error != NULL) {
        source->failure = arena_string(&discovery->arena, reply->error->message);
    }
    if (--discovery->unanswered == 0) {
        event_base_loopbreak(discovery->base);
    }
}

/* Asks all at once, so that stopped launchers share one timeout. Only the store gets a token. */
static void query_sources(struct discovery *discovery, const struct link_config *store)
{
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    for (size_t i = 0; i < discovery->count; i++) {
        struct job_source *source = &discovery->sources[i];
        const struct link_config config = {
            .addr = source->addr.chars,
            .credentials = i == 0 ? store->credentials : (struct credentials){0},
            .lease_ms = store->lease_ms,
            .fail_fast = true,
        };
        if (link_new(discovery->base, &config, NULL, NULL, &source->link, NULL) == MUSTER_OK &&
            link_send(source->link, REQUEST(STATUS, status, &query), on_status, source) != NULL) {
            discovery->unanswered++;
        }
    }
    if (discovery->unanswered > 0) {
        event_base_dispatch(discovery->base);
    }
    for (size_t i = 0; i < discovery->count; i++) {
        link_free(discovery->sources[i].link);
        discovery->sources[i].link = NULL;
    }
}

const Wire__JobStatus *source_job(const struct job_source *source, const char *job)
{
    for (size_t i = 0; source->status != NULL && i < source->status->n_jobs; i++) {
        if (job[0] == '\0' || strcmp(source->status->jobs[i]->name, job) == 0) {
            return source->status->jobs[i];
        }
    }
    return NULL;
}

static bool is_duplicate(const struct job_source *launcher, const struct job_source *others,
                         size_t count)
{
    for (size_t i = 0; i < count && source_job(launcher, "") != NULL; i++) {
        if (others[i].store == launcher->store &&
            source_job(&others[i], launcher->status->jobs[0]->name) != NULL) {
            return true;
        }
    }
    return false;
}

bool discovery_run(struct discovery *discovery, struct event_base *base,
                   const struct link_config *store)
{
    discovery->base = base;
    if (!add_source(discovery, phrase_of("%s", store->addr), 0) || !add_launchers(discovery)) {
        return false;
    }
    if (discovery->count > 1) {
        query_sources(discovery, store);
    }
    size_t kept = 1;
    for (size_t i = 1; i < discovery->count; i++) {
        if (!is_duplicate(&discovery->sources[i], discovery->sources, kept)) {
            discovery->sources[kept++] = discovery->sources[i];
        }
    }
    discovery->count = kept > 1 ? kept : 0;
    return !discovery->arena.exhausted;
}

Wire__Status *discovery_merge(struct discovery *discovery)
{
    Wire__Status *all = message_new(&wire__status__descriptor, &discovery->arena);
    size_t count = 0;
    for (size_t i = discovery->count; all != NULL && i-- > 0;) {
        const Wire__Status *status = discovery->sources[i].status;
        if (status != NULL) {
            *all = *status; /* The first source describes the store. */
            count += status->n_jobs;
        }
    }
    Wire__JobStatus **jobs = arena_alloc(&discovery->arena, (count + 1) * sizeof(void *));
    if (all == NULL || jobs == NULL) {
        return NULL;
    }
    all->jobs = jobs;
    all->n_jobs = 0;
    for (size_t i = 0; i < discovery->count; i++) {
        const Wire__Status *status = discovery->sources[i].status;
        for (size_t j = 0; status != NULL && j < status->n_jobs; j++) {
            jobs[all->n_jobs++] = status->jobs[j];
        }
    }
    return all;
}

void discovery_free(struct discovery *discovery)
{
    free(discovery->sources);
    arena_free(&discovery->arena);
}

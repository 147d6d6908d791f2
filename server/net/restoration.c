#include "server/net/restoration.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/random.h"
#include "base/thread.h"
#include "server/core/journal.h"
#include "server/journal/archive.h"

/* The id goes into the same commit as the records, so it tells whether they took effect. */
static bool describe_changes(struct restoration *restoration, const struct batch *records)
{
    struct batch *changes = &restoration->changes;
    struct batch latest;
    bool sealed = core_seal(restoration->core, &latest);
    core_committed(restoration->core);
    batch_add(changes, (struct change){.kind = CHANGE_DELETE_PREFIX});
    batch_append(changes, records->bytes, records->size);
    batch_append(changes, latest.bytes, latest.size);
    batch_free(&latest);
    return (sealed && !changes->incomplete) ||
           text_fail(&restoration->why, "the store has no memory for the backup");
}

static bool load(struct restoration *restoration, const struct batch *records)
{
    struct text why;
    if (!core_recover(restoration->core, records, &why)) {
        return text_fail(&restoration->why, "cannot load the backup: %s", why.chars);
    }
    core_set_id(restoration->core, restoration->id);
    return !restoration->journaled || describe_changes(restoration, records);
}

static void *run(void *argument)
{
    struct restoration *restoration = argument;
    struct batch records;
    bool unpacked = archive_unpack(&restoration->archive, &records, &restoration->why);
    batch_free(&restoration->archive);
    if (!unpacked || !load(restoration, &records)) {
        core_free(restoration->core);
        restoration->core = NULL;
    }
    batch_free(&records);
    eventfd_write(event_get_fd(&restoration->doorbell), 1);
    return NULL;
}

static void on_doorbell(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct restoration *restoration = argument;
    pthread_join(restoration->thread, NULL);
    restoration->running = false;
    restoration->loaded(restoration);
}

struct restoration *restoration_new(struct server *server, struct batch *archive, uint64_t id,
                                    void (*loaded)(struct restoration *restoration))
{
    struct restoration *restoration = malloc(sizeof *restoration);
    int fd = restoration != NULL ? eventfd(0, EFD_CLOEXEC) : -1;
    if (fd < 0) {
        free(restoration);
        return NULL;
    }
    struct core_config config = server->config;
    random_fill(&config.seed, sizeof config.seed);
    *restoration = (struct restoration){.server = server,
                                        .loaded = loaded,
                                        .archive = *archive,
                                        .core = core_new(&config, server->now_ms),
                                        .journaled = server->durability.driver != NULL};
    *archive = (struct batch){0};
    event_assign(&restoration->doorbell, server->base, fd, EV_READ, on_doorbell, restoration);
    int error = ENOMEM;
    if (restoration->core != NULL && event_add(&restoration->doorbell, NULL) == 0) {
        restoration->id = id != 0 ? id : core_id(restoration->core);
        error = thread_start(&restoration->thread, "restore", run, restoration);
    }
    restoration->running = error == 0;
    if (error != 0) {
        restoration_free(restoration);
        errno = error;
        return NULL;
    }
    return restoration;
}

void restoration_free(struct restoration *restoration)
{
    if (restoration == NULL) {
        return;
    }
    if (restoration->running) {
        pthread_join(restoration->thread, NULL);
    }
    event_del(&restoration->doorbell);
    close(event_get_fd(&restoration->doorbell));
    core_free(restoration->core);
    batch_free(&restoration->archive);
    batch_free(&restoration->changes);
    free(restoration);
}

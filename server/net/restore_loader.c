/* The thread that unpacks a backup, loads it into a new core, and prepares its commit. */
#include "server/net/restore_loader.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "server/core/journal.h"
#include "server/journal/archive.h"

/*
 * Builds the batch that replaces the journal's contents. The new id is in the same commit as the
 * records, so it shows whether they took effect.
 */
static bool describe_changes(struct restore_loader *loader, const struct batch *records)
{
    struct batch *changes = &loader->changes;
    struct batch latest;
    bool sealed = core_seal(loader->core, &latest);
    core_committed(loader->core);
    batch_add(changes, (struct change){.kind = CHANGE_DELETE_PREFIX});
    batch_append(changes, records->bytes, records->size);
    batch_append(changes, latest.bytes, latest.size);
    batch_free(&latest);
    return (sealed && !changes->incomplete) ||
           text_fail(&loader->why, "the store has no memory for the backup");
}

static bool load(struct restore_loader *loader, const struct batch *records)
{
    struct text why;
    if (!core_recover(loader->core, records, &why)) {
        return text_fail(&loader->why, "cannot load the backup: %s", why.chars);
    }
    core_set_id(loader->core, loader->id);
    return !loader->journaled || describe_changes(loader, records);
}

static void *run(void *argument)
{
    struct restore_loader *loader = argument;
    struct batch records;
    bool unpacked = archive_unpack(&loader->archive, &records, &loader->why);
    batch_free(&loader->archive);
    if (!unpacked || !load(loader, &records)) {
        core_free(loader->core);
        loader->core = NULL;
    }
    batch_free(&records);
    eventfd_write(event_get_fd(&loader->wakeup), 1);
    return NULL;
}

static void on_wakeup(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct restore_loader *loader = argument;
    pthread_join(loader->thread, NULL);
    loader->running = false;
    loader->loaded(loader);
}

struct restore_loader *restore_loader_new(struct server *server, struct batch *archive, uint64_t id,
                                          void (*loaded)(struct restore_loader *loader))
{
    struct restore_loader *loader = malloc(sizeof *loader);
    int fd = loader != NULL ? eventfd(0, EFD_CLOEXEC) : -1;
    if (fd < 0) {
        free(loader);
        return NULL;
    }
    *loader = (struct restore_loader){.server = server,
                                      .loaded = loaded,
                                      .archive = *archive,
                                      .core = server_new_core(server, false),
                                      .journaled = server->durability.journal != NULL};
    *archive = (struct batch){0};
    event_assign(&loader->wakeup, server->base, fd, EV_READ, on_wakeup, loader);
    int error = ENOMEM;
    if (loader->core != NULL && event_add(&loader->wakeup, NULL) == 0) {
        loader->id = id != 0 ? id : core_id(loader->core);
        error = thread_start(&loader->thread, "restore", run, loader);
    }
    loader->running = error == 0;
    if (error != 0) {
        restore_loader_free(loader);
        errno = error;
        return NULL;
    }
    return loader;
}

void restore_loader_free(struct restore_loader *loader)
{
    if (loader == NULL) {
        return;
    }
    if (loader->running) {
        pthread_join(loader->thread, NULL);
    }
    event_del(&loader->wakeup);
    close(event_get_fd(&loader->wakeup));
    core_free(loader->core);
    batch_free(&loader->archive);
    batch_free(&loader->changes);
    free(loader);
}

/* Writes and finds the markers of standing stores. */
#include "proto/marker.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/parse.h"

/* A name is this, the network namespace, the port, the IP address and a random suffix. */
#define PREFIX "muster-store_"

/*
 * Returns a folder for markers, or NULL past the last. There are two defaults because neither
 * always works: some systems let only root write /run/lock, systemd clears a stopped service's
 * files from /dev/shm, and Slurm may give a job a /dev/shm of its own.
 */
static const char *folder_at(size_t index)
{
    static const char *const DEFAULTS[MARKER_FOLDERS + 1] = {"/run/lock", "/dev/shm"};
    const char *chosen = parse_env_trimmed("MUSTER_MARKER_DIR");
    if (chosen != NULL) {
        return index == 0 ? chosen : NULL;
    }
    return DEFAULTS[index];
}

/*
 * Identifies the network namespace, since namespaces may share folders but not ports. Before Linux
 * 5.14 there is no cookie, so it uses the inode.
 */
static uint64_t network_namespace(void)
{
    enum {
        NETNS_COOKIE = 71 /* SO_NETNS_COOKIE, which older headers lack. */
    };
    uint64_t id = 0;
    struct stat file;
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (getsockopt(fd, SOL_SOCKET, NETNS_COOKIE, &id, &(socklen_t){sizeof id}) != 0 &&
        stat("/proc/self/ns/net", &file) == 0) {
        id = file.st_ino;
    }
    close(fd);
    return id;
}

static struct phrase prefix_for(uint16_t port)
{
    return phrase_of(PREFIX "%" PRIu64 "_%u_", network_namespace(), port);
}

/* Returns the name of the folder's next marker that starts with `prefix`, or NULL at the end. */
static const char *next_marker(DIR *folder, const char *prefix, bool *fresh)
{
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        struct stat file;
        if (strncmp(entry->d_name, prefix, strlen(prefix)) == 0 &&
            fstatat(dirfd(folder), entry->d_name, &file, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(file.st_mode)) {
            /* A date in the future must not hold the port for ever. */
            double age_ms = 1000 * difftime(time(NULL), file.st_mtime);
            *fresh = -MARKER_LIFETIME_MS < age_ms && age_ms < MARKER_LIFETIME_MS;
            return entry->d_name;
        }
    }
    return NULL;
}

static void remove_stale_markers(const char *path)
{
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return;
    }
    bool fresh = false;
    for (const char *name; (name = next_marker(folder, PREFIX, &fresh)) != NULL;) {
        if (!fresh) {
            unlinkat(dirfd(folder), name, 0); /* The sticky bit keeps those of other users. */
        }
    }
    closedir(folder);
}

/* The name is new and unpredictable, so nobody can put a link or a file of theirs in its way. */
static int create_in(const char *folder, struct ip_port address)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s%s_XXXXXX", folder, prefix_for(address.port).chars,
             IP(address.ip));
    remove_stale_markers(folder);
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0) {
        fchmod(fd, S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);
    }
    return fd;
}

void marker_init(struct marker *marker, struct ip_port address)
{
    *marker = (struct marker){.address = address, .fds = {-1, -1}};
}

bool marker_refresh(struct marker *marker)
{
    bool marked = false;
    for (size_t i = 0; i < MARKER_FOLDERS && folder_at(i) != NULL; i++) {
        int *fd = &marker->fds[i];
        struct stat file;
        if (*fd >= 0 && fstat(*fd, &file) == 0 && file.st_nlink == 0) {
            close(*fd); /* Somebody has cleaned the folder. */
            *fd = -1;
        }
        if (*fd < 0) {
            *fd = create_in(folder_at(i), marker->address);
        }
        marked |= *fd >= 0 && futimens(*fd, NULL) == 0;
    }
    return marked;
}

void marker_close(struct marker *marker)
{
    for (size_t i = 0; i < MARKER_FOLDERS; i++) {
        if (marker->fds[i] >= 0) {
            close(marker->fds[i]);
        }
    }
}

/* A listener on :: takes IPv4 too. */
static bool covers(struct ip listener, struct ip ip)
{
    return ip_equal(listener, ip) ||
           (ip_is_wildcard(listener) && (ip_is_v4(ip) || !ip_is_v4(listener)));
}

/* `rest` is a marker's name from its IP address on. */
static bool collides(const char *rest, const struct endpoints *endpoints)
{
    struct address address = {0};
    struct endpoints marked;
    snprintf(address.name, sizeof address.name, "%.*s", (int)strcspn(rest, "_"), rest);
    if (!address_resolve_now(&address, &marked)) {
        return false;
    }
    struct ip theirs = ip_port_of(&marked.items[0]).ip;
    bool collision = endpoints == NULL;
    for (size_t i = 0; !collision && i < endpoints->count; i++) {
        struct ip ours = ip_port_of(&endpoints->items[i]).ip;
        collision = covers(theirs, ours) || covers(ours, theirs);
    }
    return collision;
}

static bool find_in(const char *path, const struct endpoints *endpoints, uint16_t port,
                    struct text *why)
{
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return false;
    }
    struct phrase prefix = prefix_for(port);
    const char *name = NULL;
    bool fresh = false;
    do {
        name = next_marker(folder, prefix.chars, &fresh);
    } while (name != NULL && !(fresh && collides(name + strlen(prefix.chars), endpoints)));
    bool found = name != NULL;
    if (found) {
        text_fail(why,
                  "a standing store had port %u within the last minute (see %s/%s) and may be "
                  "restarting, so no private store starts there yet; start it again, or choose "
                  "another port",
                  port, ESCAPED(path), ESCAPED(name));
    }
    closedir(folder);
    return found;
}

bool marker_find(const struct endpoints *endpoints, uint16_t port, struct text *why)
{
    bool found = false;
    for (size_t i = 0; !found && folder_at(i) != NULL; i++) {
        found = find_in(folder_at(i), endpoints, port, why);
    }
    return found;
}

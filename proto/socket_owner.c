/*
 * Finds the owner of a TCP socket with sock_diag. Sandboxes such as gVisor lack that, and GPU jobs
 * do run in them, so there it searches /proc/net/tcp. A Unix socket has SO_PEERCRED.
 */
#include "proto/socket_owner.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/socket.h"

/* A socket as the kernel has it. One that was closed has no inode, and claims root. */
struct lookup {
    struct ip_port source, destination;
    uid_t user;
    bool open;
};

/* Kept open, as a crowd asks once for each connection, and may have taken every descriptor. */
static struct {
    int fd;
    bool works;
} diag = {.fd = -1};

void socket_owner_prepare(void)
{
    if (diag.fd < 0) {
        diag.fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    }
}

struct query {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
};

static ssize_t ask(const struct query *query, void *answer, size_t size)
{
    socket_owner_prepare();
    return send(diag.fd, query, sizeof *query, 0) == sizeof *query ? recv(diag.fd, answer, size, 0)
                                                                   : -1;
}

/* The kernel's tables hold an address as four words, or as the last of them alone. */
static size_t copy_words(struct ip ip, bool short_form, uint32_t words[4])
{
    size_t size = short_form ? sizeof *words : sizeof ip.bytes;
    memcpy(words, ip.bytes + sizeof ip.bytes - size, size);
    return size / sizeof *words;
}

/* A listing of no sockets ends well only in a kernel that has tcp_diag. */
static bool has_tcp_diag(void)
{
    const struct query query = {
        .header = {.nlmsg_len = sizeof query,
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
        .body = {.sdiag_family = AF_INET, .sdiag_protocol = IPPROTO_TCP},
    };
    struct {
        struct nlmsghdr header;
        int error;
    } end;
    return ask(&query, &end, sizeof end) == sizeof end && end.header.nlmsg_type == NLMSG_DONE &&
           end.error == 0;
}

static bool ask_sock_diag(struct lookup *lookup)
{
    bool v4 = ip_is_v4(lookup->source.ip);
    struct query query = {
        .header = {.nlmsg_len = sizeof query,
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST},
        .body = {.sdiag_family = v4 ? AF_INET : AF_INET6,
                 .sdiag_protocol = IPPROTO_TCP,
                 .idiag_states = UINT32_MAX,
                 .id = {.idiag_sport = htons(lookup->source.port),
                        .idiag_dport = htons(lookup->destination.port),
                        .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    copy_words(lookup->source.ip, v4, query.body.id.idiag_src);
    copy_words(lookup->destination.ip, v4, query.body.id.idiag_dst);
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    ssize_t size = ask(&query, &answer, sizeof answer);
    bool answered = size == sizeof answer && answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    if (answered) {
        /* When the connection is gone, the kernel offers whatever listens on its port. */
        lookup->open =
            answer.body.idiag_inode != 0 && answer.body.id.idiag_dport == query.body.id.idiag_dport;
        lookup->user = answer.body.idiag_uid;
    }
    /* A kernel without tcp_diag gives the same error as for a socket that it does not have. */
    diag.works = diag.works || answered || has_tcp_diag();
    return size > 0 && diag.works;
}

static const char *skip_fields(const char *line, int count)
{
    for (int i = 0; i < count; i++) {
        line += strspn(line, " ");
        line += strcspn(line, " ");
    }
    return line;
}

static void add_end(struct text *text, struct ip_port end, bool short_form)
{
    uint32_t words[4];
    size_t count = copy_words(end.ip, short_form, words);
    for (size_t i = 0; i < count; i++) {
        text_add(text, "%08X", words[i]);
    }
    text_add(text, ":%04X ", end.port);
}

static void search_table(const char *path, bool short_form, struct lookup *lookup)
{
    enum {
        FIELDS_BEFORE_USER = 7,
        FIELDS_BEFORE_INODE = 9
    };
    FILE *table = fopen(path, "re");
    if (table == NULL) {
        return;
    }
    struct text ends = {0};
    text_add(&ends, ": ");
    add_end(&ends, lookup->source, short_form);
    add_end(&ends, lookup->destination, short_form);
    char line[256];
    while (!lookup->open && fgets(line, sizeof line, table) != NULL) {
        if (strstr(line, ends.chars) != NULL) {
            lookup->user = (uid_t)strtoul(skip_fields(line, FIELDS_BEFORE_USER), NULL, 10);
            lookup->open = strtoul(skip_fields(line, FIELDS_BEFORE_INODE), NULL, 10) != 0;
        }
    }
    fclose(table);
}

/* Slower, but needs no tcp_diag module. PyTorch dials IPv4 addresses from IPv6 sockets. */
static void search_proc(struct lookup *lookup)
{
    search_table("/proc/net/tcp6", false, lookup);
    if (!lookup->open && ip_is_v4(lookup->source.ip)) {
        search_table("/proc/net/tcp", true, lookup);
    }
}

bool socket_owner(struct ip_port source, struct ip_port destination, uid_t *user)
{
    struct lookup lookup = {.source = source, .destination = destination};
    if (!ask_sock_diag(&lookup)) {
        search_proc(&lookup);
    }
    *user = lookup.user;
    return lookup.open;
}

bool socket_peer_owner(int fd, uid_t *user, pid_t *pid)
{
    struct endpoint local = socket_local_endpoint(fd);
    *pid = 0;
    if (local.storage.ss_family != AF_UNIX) {
        struct endpoint peer = socket_peer_endpoint(fd);
        return socket_owner(ip_port_of(&peer), ip_port_of(&local), user);
    }
    struct ucred credentials;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof credentials})) {
        return false;
    }
    *user = credentials.uid;
    *pid = credentials.pid;
    return true;
}

#include "run/torch/peer.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/socket.h"

/* The peer's socket as the kernel has it. One that was closed has no inode, and claims root. */
struct peer {
    struct sockaddr_in near, far; /* From its side. */
    uid_t user;
    bool open;
};

static bool ask_sock_diag(struct peer *peer)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } query = {
        .header = {.nlmsg_len = sizeof query,
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST},
        .body = {.sdiag_family = AF_INET,
                 .sdiag_protocol = IPPROTO_TCP,
                 .idiag_states = UINT32_MAX,
                 .id = {.idiag_sport = peer->near.sin_port,
                        .idiag_dport = peer->far.sin_port,
                        .idiag_src = {peer->near.sin_addr.s_addr},
                        .idiag_dst = {peer->far.sin_addr.s_addr},
                        .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0) {
        return false;
    }
    bool answered = send(fd, &query, sizeof query, 0) == sizeof query &&
                    recv(fd, &answer, sizeof answer, 0) == sizeof answer &&
                    answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    close(fd);
    if (answered) {
        /* When the connection is gone, the kernel offers whatever listens on its port. */
        peer->open =
            answer.body.idiag_inode != 0 && answer.body.id.idiag_dport == peer->far.sin_port;
        peer->user = answer.body.idiag_uid;
    }
    return answered;
}

static const char *skip_fields(const char *line, int count)
{
    for (int i = 0; i < count; i++) {
        line += strspn(line, " ");
        line += strcspn(line, " ");
    }
    return line;
}

/* `mapped` is what comes before an IPv4 address in that table. */
static bool search_table(const char *path, const char *mapped, struct peer *peer)
{
    enum {
        FIELDS_BEFORE_USER = 7,
        FIELDS_BEFORE_INODE = 9
    };
    FILE *table = fopen(path, "re");
    if (table == NULL) {
        return false;
    }
    struct phrase ends = phrase_of(": %s%08X:%04X %s%08X:%04X ", mapped, peer->near.sin_addr.s_addr,
                                   ntohs(peer->near.sin_port), mapped, peer->far.sin_addr.s_addr,
                                   ntohs(peer->far.sin_port));
    char line[256];
    while (!peer->open && fgets(line, sizeof line, table) != NULL) {
        if (strstr(line, ends.chars) != NULL) {
            peer->user = (uid_t)strtoul(skip_fields(line, FIELDS_BEFORE_USER), NULL, 10);
            peer->open = strtoul(skip_fields(line, FIELDS_BEFORE_INODE), NULL, 10) != 0;
        }
    }
    fclose(table);
    return true;
}

/* Slower, but needs no tcp_diag module. PyTorch dials IPv4 addresses from IPv6 sockets. */
static bool search_proc(struct peer *peer)
{
    search_table("/proc/net/tcp6", PHRASE("%024X", htonl(0xFFFF)), peer);
    return peer->open || search_table("/proc/net/tcp", "", peer);
}

bool peer_user(int fd, uid_t *user, struct text *why)
{
    struct endpoint near = socket_peer_endpoint(fd);
    struct endpoint far = socket_local_endpoint(fd);
    struct peer peer = {0};
    memcpy(&peer.near, &near.storage, sizeof peer.near);
    memcpy(&peer.far, &far.storage, sizeof peer.far);
    if (!ask_sock_diag(&peer) && !search_proc(&peer)) {
        return text_fail(why, "neither sock_diag nor /proc/net/tcp tells whose it is (%s)",
                         strerror(errno));
    }
    if (!peer.open) {
        return text_fail(why, "it closed before its user could be checked");
    }
    *user = peer.user;
    return true;
}

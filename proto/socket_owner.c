/* Finds the owner of a TCP socket through netlink's sock_diag, and of a Unix one by SO_PEERCRED. */
#include "proto/socket_owner.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "proto/socket.h"

/* It stays open, since a burst of clients may take every descriptor before they are checked. */
static int diag_fd = -1;

void socket_owner_prepare(void)
{
    if (diag_fd < 0) {
        diag_fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    }
}

bool socket_owner(struct ip_port source, struct ip_port destination, uid_t *user)
{
    bool v4 = ip_is_v4(source.ip);
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } query = {
        .header = {.nlmsg_len = sizeof query,
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST},
        .body = {.sdiag_family = v4 ? AF_INET : AF_INET6,
                 .sdiag_protocol = IPPROTO_TCP,
                 .idiag_states = UINT32_MAX,
                 .id = {.idiag_sport = htons(source.port),
                        .idiag_dport = htons(destination.port),
                        .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    /* The kernel takes an IPv4 address without the prefix that maps it into IPv6. */
    size_t size = v4 ? sizeof(struct in_addr) : sizeof(struct ip);
    memcpy(query.body.id.idiag_src, source.ip.bytes + sizeof(struct ip) - size, size);
    memcpy(query.body.id.idiag_dst, destination.ip.bytes + sizeof(struct ip) - size, size);
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    socket_owner_prepare();
    if (send(diag_fd, &query, sizeof query, 0) != sizeof query ||
        recv(diag_fd, &answer, sizeof answer, 0) != sizeof answer ||
        answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
        return false;
    }
    *user = answer.body.idiag_uid;
    /*
     * A closed socket has no inode and appears to be root's. Once the connection is gone, the
     * kernel answers with whatever listens on its port.
     */
    return answer.body.idiag_inode != 0 && answer.body.id.idiag_dport == query.body.id.idiag_dport;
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

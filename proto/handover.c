/* Passes a connection's descriptor over a Unix socket, with SCM_RIGHTS. */
#include "proto/handover.h"

#include <errno.h>
#include <sys/socket.h>

#include "proto/tcpstore.h"

/* Carries one descriptor and one byte. Without the byte, it would look like the channel's end. */
struct packet {
    struct msghdr message;
    struct iovec piece;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct msghdr *packet_init(struct packet *packet)
{
    *packet = (struct packet){.message = {.msg_iov = &packet->piece,
                                          .msg_iovlen = 1,
                                          .msg_control = packet->control,
                                          .msg_controllen = sizeof packet->control},
                              .piece = {&packet->byte, 1}};
    return &packet->message;
}

bool handover_is_due(uint8_t first_byte)
{
    return first_byte == TCPSTORE_VALIDATE || first_byte == GREETING_FIRST_BYTE;
}

bool handover_send(int channel, int fd)
{
    struct packet packet;
    struct msghdr *message = packet_init(&packet);
    struct cmsghdr *header = CMSG_FIRSTHDR(message);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    return sendmsg(channel, message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

int handover_receive(int channel)
{
    struct packet packet;
    struct msghdr *message = packet_init(&packet);
    ssize_t size = recvmsg(channel, message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const struct cmsghdr *header = size > 0 ? CMSG_FIRSTHDR(message) : NULL;
    int fd = -1;
    if (header != NULL) {
        memcpy(&fd, CMSG_DATA(header), sizeof fd);
    } else if (size >= 0) {
        errno = size == 0 ? EPIPE : EMFILE;
    }
    return fd;
}

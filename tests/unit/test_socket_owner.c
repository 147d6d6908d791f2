/* Finding the user behind a loopback connection, with sock_diag and without. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "proto/socket.h"
#include "proto/socket_owner.h"

static bool without_netlink;

/* A stand-in, put in place by the linker, for a kernel that has no sock_diag. */
int __real_socket(int domain, int type, int protocol);
int __wrap_socket(int domain, int type, int protocol);

int __wrap_socket(int domain, int type, int protocol)
{
    if (domain == AF_NETLINK && without_netlink) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    return __real_socket(domain, type, protocol);
}

static int tables_read;

FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode);

FILE *__wrap_fopen(const char *path, const char *mode)
{
    tables_read++;
    return __real_fopen(path, mode);
}

static struct endpoint endpoint_at(const char *host, uint16_t port)
{
    struct address address;
    struct endpoints endpoints;
    assert_true(address_parse(host, strlen(host), port, &address, &(struct text){0}));
    assert_true(address_resolve_now(&address, &endpoints));
    return endpoints.items[0];
}

static void check_peer_from(const char *host, const char *served_at)
{
    struct endpoint any = endpoint_at(served_at, 0);
    int listener = socket_listen(&any, 1);
    struct endpoint bound = socket_local_endpoint(listener);
    struct endpoint target = endpoint_at(host, endpoint_address(&bound).port);

    /* Root's id is also what the kernel gives for "nobody's", so root borrows another. */
    uid_t owner = geteuid() != 0 ? geteuid() : 4321;
    setfsuid(owner);
    int client = socket_connect(&target);
    setfsuid(geteuid());
    assert_true(client >= 0);
    assert_int_equal(poll(&(struct pollfd){.fd = client, .events = POLLOUT}, 1, -1), 1);
    assert_int_equal(write(client, "x", 1), 1);
    assert_int_equal(poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, -1), 1);
    int accepted = accept(listener, NULL, NULL);

    uid_t user = 0;
    assert_true(socket_peer_owner(accepted, &user, &(pid_t){0}));
    assert_int_equal(user, owner);
    close(client);
    assert_false(socket_peer_owner(accepted, &user, &(pid_t){0}));
    close(accepted);
    close(listener);
}

static void only_an_open_peer_has_a_user(void **state)
{
    without_netlink = *state != NULL;
    check_peer_from("127.0.0.1", "127.0.0.1");
    if (access("/proc/net/tcp6", F_OK) == 0) {
        check_peer_from("::ffff:127.0.0.1", "127.0.0.1");
        check_peer_from("127.0.0.1", "::ffff:127.0.0.1");
        check_peer_from("::1", "::1");
    }
}

/* The first clients of a store that kept a crowd waiting may all have hung up. */
static void a_vanished_peer_costs_no_search_even_as_the_first(void **state)
{
    (void)state;
    without_netlink = false;
    tables_read = 0;
    struct endpoint nowhere = endpoint_at("127.0.0.1", 0);
    assert_false(socket_owner(ip_port_of(&nowhere), ip_port_of(&nowhere), &(uid_t){0}));
    int read_for_vanished = tables_read;
    check_peer_from("127.0.0.1", "127.0.0.1");
    if (tables_read > read_for_vanished) {
        skip(); /* This kernel has no tcp_diag. */
    }
    assert_int_equal(read_for_vanished, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        /* In this order, since the first socket that opens is kept, as is what it has shown. */
        cmocka_unit_test_prestate(only_an_open_peer_has_a_user, "without sock_diag"),
        cmocka_unit_test(a_vanished_peer_costs_no_search_even_as_the_first),
        cmocka_unit_test(only_an_open_peer_has_a_user),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

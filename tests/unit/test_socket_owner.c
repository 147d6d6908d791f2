/* Finding the user behind a loopback connection. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <poll.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "proto/socket.h"
#include "proto/socket_owner.h"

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
    (void)state;
    check_peer_from("127.0.0.1", "127.0.0.1");
    if (access("/proc/net/tcp6", F_OK) == 0) {
        check_peer_from("::ffff:127.0.0.1", "127.0.0.1");
        check_peer_from("127.0.0.1", "::ffff:127.0.0.1");
        check_peer_from("::1", "::1");
    }
}

static void a_connection_that_never_existed_has_no_user(void **state)
{
    (void)state;
    struct endpoint nowhere = endpoint_at("127.0.0.1", 0);
    assert_false(socket_owner(ip_port_of(&nowhere), ip_port_of(&nowhere), &(uid_t){0}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_connection_that_never_existed_has_no_user),
        cmocka_unit_test(only_an_open_peer_has_a_user),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

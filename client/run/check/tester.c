/* The main function of muster-check, which runs one node check. */
#include "run/check/tester.h"

#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "run/check/over_nccl.h"
#include "run/check/over_tcp.h"

void tester_main(void)
{
    prctl(PR_SET_NAME, TESTER_NAME);
    struct test_request request;
    if (recv(STDIN_FILENO, &request, sizeof request, 0) != sizeof request) {
        _exit(EXIT_FAILURE);
    }
    struct test_result result = {0};
    struct partner partner;
    struct text why;
    if (!partner_meet(&partner, &request, &why) || !measure_over_tcp(&partner, &result, &why) ||
        !measure_over_nccl(&partner, &request, &result, &why)) {
        result = (struct test_result){.failure = phrase_of("%s", why.chars)};
    }
    /* Skips the exit handlers, since a library's may hang. */
    _exit(send(STDIN_FILENO, &result, sizeof result, 0) > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

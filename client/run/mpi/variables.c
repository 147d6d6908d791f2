/* Sets MPI's variables in a worker's process. */
#include "run/mpi/variables.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static bool is_of_a_launcher(const char *variable)
{
    static const char *const PREFIXES[] = {
        "PMI_", "PMIX_NAMESPACE=", "PMIX_RANK=", "PMIX_ID=", "PMIX_SERVER_", "PMIX_DSTORE_",
        "OMPI_COMM_WORLD_", "OMPI_MCA_ess", "OMPI_MCA_pmix=", "MPI_LOCAL", "I_MPI_PMI_LIBRARY=",
        /* The other orte_ variables are the user's settings. */
        "OMPI_MCA_orte_app_num=", "OMPI_MCA_orte_bound_at_launch=", "OMPI_MCA_orte_ess_",
        "OMPI_MCA_orte_hnp_uri=", "OMPI_MCA_orte_jobfam_session_dir=", "OMPI_MCA_orte_launch=",
        "OMPI_MCA_orte_local_daemon_uri=", "OMPI_MCA_orte_num_", "OMPI_MCA_orte_top_session_dir="};
    for (size_t i = 0; i < LENGTH(PREFIXES); i++) {
        if (strncmp(variable, PREFIXES[i], strlen(PREFIXES[i])) == 0) {
            return true;
        }
    }
    return false;
}

void mpi_unset_variables(void)
{
    char **kept = environ;
    for (char **variable = environ; *variable != NULL; variable++) {
        if (!is_of_a_launcher(*variable)) {
            *kept++ = *variable;
        }
    }
    *kept = NULL;
}

static bool receive(int fd, void *data, size_t size)
{
    errno = ECONNRESET;
    return recv(fd, data, size, MSG_WAITALL) == (ssize_t)size;
}

bool mpi_set_variables(const struct mpi_plan *plan, const char *gateway)
{
    struct address address = mpi_socket_address(gateway);
    struct endpoints found;
    const struct endpoint *endpoint = found.items;
    int fd = socket(AF_UNIX, SOCK_STREAM | (plan->pmi ? 0 : SOCK_CLOEXEC), 0);
    uint32_t size = 0;
    if (fd < 0 || !address_resolve_now(&address, &found) ||
        connect(fd, (const struct sockaddr *)&endpoint->storage, endpoint->size) != 0 ||
        !receive(fd, &size, sizeof size)) {
        return false;
    }
    char *variables = malloc(size); /* The environment keeps it. */
    if (variables == NULL || !receive(fd, variables, size)) {
        free(variables);
        return false;
    }
    mpi_unset_variables();
    bool done = !plan->pmi || setenv("PMI_FD", PHRASE("%d", fd), 1) == 0;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc)
    for (char *each = variables; done && each < variables + size; each += strlen(each) + 1) {
        done = putenv(each) == 0;
    }
    return done;
}

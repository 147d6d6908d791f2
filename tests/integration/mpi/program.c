/* An ordinary MPI program, which knows nothing of Muster. Its argument says what goes wrong. */
#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int sum_over(MPI_Comm comm, int number)
{
    int sum = 0;
    MPI_Allreduce(&number, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

static void print_sums(int rank)
{
    MPI_Comm parity;
    MPI_Comm node;
    int size = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &parity);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
    int all = sum_over(MPI_COMM_WORLD, rank + 1);
    int alike = sum_over(parity, rank + 1);
    int near = sum_over(node, rank + 1);
    printf("rank %d of %d: world %d parity %d node %d\n", rank, size, all, alike, near);
    MPI_Comm_free(&parity);
    MPI_Comm_free(&node);
}

static void spawn(void)
{
    MPI_Comm children;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int status = MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF,
                                &children, MPI_ERRCODES_IGNORE);
    puts(status == MPI_SUCCESS ? "spawned" : "spawn failed");
}

int main(int argc, char **argv)
{
    const char *fault = argc > 1 ? argv[1] : "";
    int rank = 0;
    int size = 0;
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    if (strcmp(fault, "no-init") == 0) {
        puts("ran without MPI");
        return EXIT_SUCCESS;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    bool is_last = rank == size - 1;
    if (is_last && strcmp(fault, "stall-once") == 0 && unlink("stall") == 0) {
        printf("stalls in process %d\n", getpid());
        pause();
    } else if (is_last && strcmp(fault, "abort") == 0) {
        MPI_Abort(MPI_COMM_WORLD, 7);
    } else if (is_last && strcmp(fault, "return") == 0) {
        return EXIT_SUCCESS;
    } else if (is_last && strcmp(fault, "spawn") == 0) {
        spawn();
    }
    print_sums(rank);
    MPI_Finalize();
    return EXIT_SUCCESS;
}

/* Finds the MPI library that a program links, and from that the protocols to serve. */
#include "run/mpi/plan.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "run/os/path.h"
#include "run/os/process.h"

enum {
    MOST_CANDIDATES = 32 /* The program, and arguments that name one, as even "true" does. */
};

struct linked {
    bool mpi, open_mpi, pmix;
    bool mpi_is_missing; /* Only a wrapper's environment has the library, so its kind is unknown. */
    char beside[PATH_MAX];
};

struct listing {
    char *const *arguments;
    int output;
};

static char *const *prepare_listing(const void *context)
{
    const struct listing *listing = context;
    /* Unlike --list, this goes on after a library that is missing. */
    if (setenv("LD_TRACE_LOADED_OBJECTS", "1", 1) != 0) {
        return NULL;
    }
    dup2(listing->output, STDOUT_FILENO);
    dup2(listing->output, STDERR_FILENO);
    return listing->arguments;
}

static bool starts_with(const char *string, const char *prefix)
{
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

/* A line reads "\tlibmpi.so.40 => /usr/lib/libmpi.so.40 (0x7f00)". */
static void note_library(struct linked *linked, const char *line)
{
    const char *name = line + strspn(line, "\t ");
    const char *path = strstr(name, " => ");
    const char *end = strrchr(name, '(');
    bool is_pmix = starts_with(name, "libpmix.so");
    bool is_mpi = starts_with(name, "libmpi.so") || starts_with(name, "libmpi_") ||
                  starts_with(name, "libmpich");
    if ((is_pmix || (is_mpi && !linked->pmix)) && path != NULL && end > path) {
        path += strlen(" => ");
        path_format(linked->beside, "%.*s", (int)(end - path), path);
    }
    linked->mpi |= is_mpi;
    linked->mpi_is_missing |= is_mpi && strstr(name, " => not found") != NULL;
    linked->pmix |= is_pmix;
    linked->open_mpi |= starts_with(name, "libopen-pal");
}

/*
 * Asks the loader, as ldd does. It finds indirect dependencies too, and runs none of the program.
 */
static struct linked list_libraries(const char *program)
{
    struct linked linked = {0};
    Dl_info loader;
    char path[PATH_MAX];
    int ends[2];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives the address as a number.
    if (dladdr((void *)getauxval(AT_BASE), &loader) == 0 || realpath(program, path) == NULL ||
        pipe2(ends, O_CLOEXEC) != 0) {
        return linked;
    }
    struct listing listing = {(char *const[]){"ld.so", path, NULL}, ends[1]};
    pid_t pid = process_start(loader.dli_fname, prepare_listing, &listing);
    close(ends[1]);
    FILE *output = fdopen(ends[0], "r");
    for (char line[2 * PATH_MAX]; output != NULL && fgets(line, sizeof line, output) != NULL;) {
        note_library(&linked, line);
    }
    if (output != NULL) {
        fclose(output);
    } else {
        close(ends[0]);
    }
    if (pid > 0) {
        waitpid(pid, NULL, 0);
    }
    return linked;
}

/* The program may be a wrapper, as in "numactl --localalloc ./train". */
static struct linked find_linked(const struct command *command)
{
    struct linked linked = list_libraries(command->path);
    int candidates = 1;
    for (char **word = command->words + 1;
         *word != NULL && !linked.mpi && candidates < MOST_CANDIDATES; word++) {
        char path[PATH_MAX];
        bool is_here = access(*word, X_OK) == 0 && file_is_regular(*word);
        if (is_here || (path_find_executable(*word, path) == 0 && file_is_regular(path))) {
            linked = list_libraries(is_here ? *word : path);
            candidates++;
        }
    }
    return linked;
}

bool mpi_plan(struct mpi_plan *plan, const struct options *options, const struct command *command,
              struct text *why)
{
    enum mpi_flag flag = options->mpi;
    *plan = (struct mpi_plan){0};
    if (options->per_task && flag > MPI_FLAG_OFF) {
        return text_fail(why, "--mpi does not go with --per-task, where srun or mpirun serves MPI; "
                              "drop --mpi, or run one launcher for each node");
    }
    if (options->per_task || flag == MPI_FLAG_OFF) {
        return true;
    }
    struct linked linked = command->is_python ? (struct linked){0} : find_linked(command);
    if ((flag == MPI_FLAG_ON && !linked.mpi) || (flag <= MPI_FLAG_ON && linked.mpi_is_missing)) {
        plan->pmix_need = PMIX_UNLESS_MPICH;
    } else if (flag == MPI_FLAG_ABSENT && linked.open_mpi) {
        plan->pmix_need = PMIX_UNLESS_UNUSED;
    }
    if (flag == MPI_FLAG_PMI || flag == MPI_FLAG_PMIX || plan->pmix_need == PMIX_UNLESS_MPICH) {
        plan->pmi = flag != MPI_FLAG_PMIX;
        plan->pmix = flag != MPI_FLAG_PMI;
    } else if (linked.mpi) {
        plan->pmi = !linked.open_mpi;
        plan->pmix = linked.open_mpi || linked.pmix;
    }
    if (linked.mpi) {
        memcpy(plan->beside, linked.beside, sizeof plan->beside);
    } else if (strchr(command->path, '/') != NULL) {
        /* A conda environment has libpmix beside its Python. */
        path_format(plan->beside, "%.*s/../lib/",
                    (int)(strrchr(command->path, '/') - command->path), command->path);
    }
    return !mpi_is_on(plan) || !options->replaces_ranks ||
           text_fail(why, "--restart-scope=rank cannot serve an MPI program, whose world takes no "
                          "new rank; drop it, or give --mpi=no if the program does not use MPI");
}

/* Forks children that die with their parent, reads /proc, and names signals. */
#include "run/os/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"

pid_t process_fork(void)
{
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent) {
            _exit(EXIT_FAILURE);
        }
    }
    return pid;
}

pid_t process_start(const char *path, char *const *(*prepare)(const void *context),
                    const void *context)
{
    int failure[2]; /* Closed by a successful exec. */
    if (pipe2(failure, O_CLOEXEC) != 0) {
        return -1;
    }
    pid_t pid = process_fork();
    if (pid == 0) {
        char *const *arguments = prepare(context);
        if (arguments != NULL) {
            execv(path, arguments);
        }
        _exit(write(failure[1], &errno, sizeof errno) > 0 ? 127 : 126);
    }
    int error = errno;
    close(failure[1]);
    if (pid > 0 && read(failure[0], &error, sizeof error) > 0) {
        waitpid(pid, NULL, 0);
        pid = -1;
    }
    close(failure[0]);
    errno = error;
    return pid;
}

static bool read_process(pid_t pid, struct process *process)
{
    struct phrase stat = file_phrase(PHRASE("/proc/%d/stat", pid));
    /* "PID (NAME) STATE PARENT GROUP SESSION ...", where the name may hold anything. */
    char *at = strrchr(stat.chars, ')');
    if (at == NULL || strlen(at) <= 3) {
        return false;
    }
    *process = (struct process){.pid = pid, .state = at[2]};
    process->parent = (pid_t)strtol(at + 3, &at, 10);
    (void)strtol(at, &at, 10);
    process->session = (pid_t)strtol(at, &at, 10);
    return true;
}

pid_t process_parent(pid_t pid)
{
    struct process process;
    return read_process(pid, &process) ? process.parent : 0;
}

bool process_is_slurms(pid_t pid)
{
    static const char NAME[] = "slurmstepd";
    return strncmp(file_phrase(PHRASE("/proc/%d/comm", pid)).chars, NAME, strlen(NAME)) == 0;
}

char process_state(pid_t pid)
{
    struct process process = {0};
    read_process(pid, &process);
    return process.state;
}

bool process_is_stopped(pid_t pid)
{
    char state = process_state(pid);
    return state == 'T' || state == 't';
}

bool process_has_signal_in(pid_t pid, const char *set, int signal)
{
    FILE *status = fopen(PHRASE("/proc/%d/status", pid), "re");
    if (status == NULL) {
        return false;
    }
    uint64_t mask = 0;
    for (char line[128]; fgets(line, sizeof line, status) != NULL;) {
        if (strncmp(line, set, strlen(set)) == 0) {
            mask = strtoull(line + strlen(set) + 1, NULL, 16);
        }
    }
    fclose(status);
    return (mask >> (signal - 1) & 1) != 0;
}

bool proc_counts_as_we_do(void)
{
    char self[16] = "";
    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

static int compare_pids(const void *left, const void *right)
{
    return ((const struct process *)left)->pid - ((const struct process *)right)->pid;
}

/* Lists the processes outside the caller's session, ordered by id. */
static size_t list_processes(struct process **processes)
{
    DIR *proc = proc_counts_as_we_do() ? opendir("/proc") : NULL;
    if (proc == NULL) {
        return 0;
    }
    pid_t own_session = getsid(0);
    size_t count = 0;
    size_t capacity = 0;
    for (const struct dirent *entry = readdir(proc); entry != NULL; entry = readdir(proc)) {
        struct process process;
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && read_process(pid, &process) && process.session != own_session &&
            ARRAY_RESERVE(*processes, capacity, count + 1)) {
            (*processes)[count++] = process;
        }
    }
    closedir(proc);
    if (count > 0) {
        qsort(*processes, count, sizeof **processes, compare_pids);
    }
    return count;
}

static void mark_descendants(struct process *processes, size_t count)
{
    pid_t self = getpid();
    for (bool grew = true; grew;) {
        grew = false;
        for (struct process *each = processes; each < processes + count; each++) {
            const struct process *parent = bsearch(&(struct process){.pid = each->parent},
                                                   processes, count, sizeof *each, compare_pids);
            if (!each->descends && (each->parent == self || (parent != NULL && parent->descends))) {
                each->descends = grew = true;
            }
        }
    }
}

struct processes process_descendants(void)
{
    struct processes found = {0};
    size_t count = list_processes(&found.items);
    if (count > 0) {
        mark_descendants(found.items, count);
    }
    for (size_t i = 0; i < count; i++) {
        if (found.items[i].descends) {
            found.items[found.count++] = found.items[i];
        }
    }
    return found;
}

size_t process_kill_descendants(void)
{
    struct processes descendants = process_descendants();
    size_t killed = 0;
    for (size_t i = 0; i < descendants.count; i++) {
        killed += kill(descendants.items[i].pid, SIGKILL) == 0 ? 1 : 0;
    }
    free(descendants.items);
    return killed;
}

#define NAMED(name) [SIG##name] = #name
static const char *const SIGNAL_NAMES[NSIG] = {
    NAMED(HUP),  NAMED(INT),    NAMED(QUIT), NAMED(ILL),  NAMED(TRAP),   NAMED(ABRT), NAMED(BUS),
    NAMED(FPE),  NAMED(KILL),   NAMED(USR1), NAMED(SEGV), NAMED(USR2),   NAMED(PIPE), NAMED(ALRM),
    NAMED(TERM), NAMED(STKFLT), NAMED(CHLD), NAMED(CONT), NAMED(STOP),   NAMED(TSTP), NAMED(TTIN),
    NAMED(TTOU), NAMED(URG),    NAMED(XCPU), NAMED(XFSZ), NAMED(VTALRM), NAMED(PROF), NAMED(WINCH),
    NAMED(POLL), NAMED(PWR),    NAMED(SYS),
};

struct phrase phrase_signal(int signal)
{
    const char *name = signal > 0 && signal < NSIG ? SIGNAL_NAMES[signal] : NULL;
    return name != NULL ? phrase_of("SIG%s", name) : phrase_of("signal %d", signal);
}

int signal_by_name(const char *name)
{
    name += strncasecmp(name, "SIG", 3) == 0 ? 3 : 0;
    for (int signal = 1; signal < NSIG; signal++) {
        if (SIGNAL_NAMES[signal] != NULL && strcasecmp(SIGNAL_NAMES[signal], name) == 0) {
            return signal;
        }
    }
    return 0;
}

int process_open_signals(const sigset_t *terminating)
{
    sigset_t handled = *terminating;
    sigaddset(&handled, SIGUSR1);
    sigaddset(&handled, SIGUSR2);
    sigaddset(&handled, SIGCHLD);
    sigprocmask(SIG_BLOCK, &handled, NULL);
    raise(SIGCHLD); /* The store may have ended already. */
    return signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
}

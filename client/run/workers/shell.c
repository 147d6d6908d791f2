/* Recognises shells, and finds out which signals a process handles or ignores. */
#include "run/workers/shell.h"

#include <regex.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "run/os/process.h"
#include "run/output/fetch.h"

enum {
    BASH_SCRIPT_FD = 255,
    LONGEST_SCRIPT = 64 * 1024,
};

/* Looks at the executable, since a script's process is named after the script. */
bool is_shell(pid_t pid)
{
    static const char SHELLS[] = " sh ash bash busybox csh dash fish ksh mksh tcsh zsh ";
    char path[PATH_MAX] = "";
    if (readlink(PHRASE("/proc/%d/exe", pid), path, sizeof path - 1) <= 0) {
        return false;
    }
    const char *name = basename(path);
    int length = (int)strcspn(name, " -0123456789"); /* "bash (deleted)", "zsh-5.9", "ksh93" */
    const char *rest = name + length;
    bool versioned = rest[strspn(rest, "-.0123456789")] == '\0' || *rest == ' ';
    return versioned && strstr(SHELLS, PHRASE(" %.*s ", length, name)) != NULL;
}

/* Returns how much of the file has come by the deadline. */
static size_t read_until(const char *path, char *text, size_t most, uint64_t deadline_ms)
{
    struct pollfd source = {.fd = fetch_start(path, most), .events = POLLIN};
    if (source.fd < 0) {
        return 0;
    }
    size_t size = 0;
    ssize_t more = 0;
    while (poll(&source, 1, (int)clock_left_ms(deadline_ms)) > 0 &&
           (more = read(source.fd, text + size, most - size)) > 0) {
        size += (size_t)more;
    }
    close(source.fd);
    return size;
}

/* Looks for a line such as `trap 'save' USR1 TERM` in a file, or in a command line. */
static bool has_trap_line(const char *path, int signal, uint64_t deadline_ms)
{
    char text[LONGEST_SCRIPT];
    size_t size = read_until(path, text, sizeof text - 1, deadline_ms);
    for (char *at = text; (at = memchr(at, '\0', size - (size_t)(at - text))) != NULL;) {
        *at = '\n';
    }
    text[size] = '\0';
    regex_t trap;
    if (regcomp(&trap,
                PHRASE("^([^#]*\\W)?trap\\s.*\\s(SIG)?%s(\\s+\\w+)*\\s*([;#]|$)",
                       SIGNAL_NAME(signal) + strlen("SIG")),
                REG_EXTENDED | REG_ICASE | REG_NOSUB) != 0) {
        return false;
    }
    bool found = false;
    for (char *rest = text; rest != NULL && !found;) {
        const char *line = strsep(&rest, "\n");
        found = strstr(line, "trap") != NULL && regexec(&trap, line, 0, NULL, 0) == 0;
    }
    regfree(&trap);
    return found;
}

bool handles_signal(pid_t pid, int signal, uint64_t deadline_ms)
{
    bool caught = process_has_signal_in(pid, "SigCgt", signal);
    if (!is_shell(pid)) {
        /* It may block the signal to wait for it, but the mask hides that during the wait. */
        return caught || process_has_signal_in(pid, "SigBlk", signal) ||
               strstr(file_phrase(PHRASE("/proc/%d/wchan", pid)).chars, "sigtimedwait") != NULL;
    }
    /*
     * Shells catch SIGINT for their own ends. Under an EXIT trap bash catches every fatal signal,
     * even SIGSYS, only to run that trap and die. Then nothing but the script's text can tell.
     */
    if (caught && (signal == SIGINT || process_has_signal_in(pid, "SigCgt", SIGSYS))) {
        return has_trap_line(PHRASE("/proc/%d/fd/%d", pid, BASH_SCRIPT_FD), signal, deadline_ms) ||
               has_trap_line(PHRASE("/proc/%d/cmdline", pid), signal, deadline_ms);
    }
    return caught;
}

bool ignores_signal(pid_t pid, int signal)
{
    return process_has_signal_in(pid, "SigIgn", signal);
}

/*
 * POSIX has such a command start with SIGINT and SIGQUIT ignored. Programs often take the first
 * back, while bash always ignores the second.
 */
bool runs_in_background(pid_t pid)
{
    return ignores_signal(pid, is_shell(pid) ? SIGINT : SIGQUIT);
}

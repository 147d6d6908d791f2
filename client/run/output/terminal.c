/* Opens and sizes pseudo-terminals, and strips their escape sequences. */
#include "run/output/terminal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

bool terminal_open(int ends[2])
{
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    ends[0] = posix_openpt(flags);
    if (ends[0] < 0) {
        return false;
    }
    char name[64];
    bool named = unlockpt(ends[0]) == 0 && ptsname_r(ends[0], name, sizeof name) == 0;
    ends[1] = named ? open(name, flags) : -1;
    if (ends[1] < 0) {
        close(ends[0]);
        return false;
    }
    struct termios modes;
    if (tcgetattr(ends[1], &modes) == 0) {
        modes.c_oflag &= ~(tcflag_t)OPOST; /* The real terminal adds its own carriage returns. */
        tcsetattr(ends[1], TCSANOW, &modes);
    }
    return true;
}

void terminal_copy_size(int fd)
{
    struct winsize size;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0) {
        ioctl(fd, TIOCSWINSZ, &size);
    }
}

bool terminal_has_both_streams(void)
{
    struct stat output;
    struct stat errors;
    return fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
           output.st_dev == errors.st_dev && output.st_ino == errors.st_ino;
}

size_t terminal_strip_escapes(char *chars, size_t length)
{
    size_t kept = 0;
    for (size_t at = 0; at < length; at++) {
        if (chars[at] != '\033' || at + 1 == length || chars[at + 1] != '[') {
            chars[kept++] = chars[at];
            continue;
        }
        at += 2; /* Parameters follow, and one byte that ends the sequence. */
        while (at < length && chars[at] >= ' ' && chars[at] < '@') {
            at++;
        }
    }
    return kept;
}

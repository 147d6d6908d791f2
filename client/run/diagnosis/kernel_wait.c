/* Describes where a worker's processes wait in the kernel, in place of a Python stack. */
#include "run/diagnosis/kernel_wait.h"

#include "base/file.h"

enum {
    MOST_PROCESSES_SHOWN = 16
};

static struct phrase read_word(pid_t pid, const char *name)
{
    struct phrase word = file_phrase(PHRASE("/proc/%d/%s", pid, name));
    word.chars[strcspn(word.chars, "\n")] = '\0';
    return word;
}

static const char *state_name(char state)
{
    switch (state) {
    case 'R':
        return "running";
    case 'D':
        return "waiting uninterruptibly";
    case 'T':
    case 't':
        return "stopped";
    case 'Z':
        return "a zombie";
    default:
        return "sleeping";
    }
}

void kernel_waits_add(pid_t worker, const struct processes *all, struct evbuffer *lines)
{
    size_t shown = 0;
    /* A worker leads a session, and younger processes mostly have greater ids. */
    for (size_t i = all->count; i-- > 0 && shown < MOST_PROCESSES_SHOWN;) {
        const struct process *each = &all->items[i];
        if (each->session != worker) {
            continue;
        }
        struct phrase wait = read_word(each->pid, "wchan");
        evbuffer_add_printf(lines, "%s%s is %s", shown++ > 0 ? "\n" : "",
                            read_word(each->pid, "comm").chars, state_name(each->state));
        if (each->state != 'R' && wait.chars[0] != '\0' && wait.chars[0] != '0') {
            evbuffer_add_printf(lines, " (%s)", wait.chars);
        }
    }
}

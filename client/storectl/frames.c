/* Chooses the frames of a stack that fit the screen, and prints them. */
#include "storectl/frames.h"

#include <stdio.h>

#include "proto/stack.h"

enum {
    MOST_SELECTED = 32
};

/* The lines to print of a stack that is too long. */
struct frame_selection {
    const Wire__Stack *stack;
    size_t most, count;
    uint32_t lines[MOST_SELECTED];
};

static ProtobufCBinaryData line_at(const Wire__Stack *stack, size_t at)
{
    return wire_bytes(stack->frames[at], strlen(stack->frames[at]));
}

static bool is_selected(const struct frame_selection *selection, size_t at)
{
    for (size_t i = 0; i < selection->count; i++) {
        if (selection->lines[i] == at) {
            return true;
        }
    }
    return false;
}

/* A frame of another thread comes with that thread's name, or not at all. */
static void select_line(struct frame_selection *selection, size_t at)
{
    if (at >= selection->stack->n_frames || selection->count == selection->most ||
        is_selected(selection, at)) {
        return;
    }
    size_t thread = at;
    while (thread > 0 && !stack_line_starts_thread(line_at(selection->stack, thread))) {
        thread--;
    }
    if (thread != at && !is_selected(selection, thread)) {
        if (selection->count + 1 == selection->most) {
            return;
        }
        selection->lines[selection->count++] = (uint32_t)thread;
    }
    selection->lines[selection->count++] = (uint32_t)at;
}

/* The first frame in the user's own code from `at` on, or the stack's length. */
static size_t next_user_frame(const Wire__Stack *stack, size_t at)
{
    while (at < stack->n_frames && (stack_line_is_in_a_library(line_at(stack, at)) ||
                                    stack_line_starts_thread(line_at(stack, at)))) {
        at++;
    }
    return at;
}

static size_t first_difference(const Wire__Stack *stack, const Wire__Stack *other)
{
    size_t at = 0;
    while (other != NULL && at < MIN(stack->n_frames, other->n_frames) &&
           strcmp(stack->frames[at], other->frames[at]) == 0) {
        at++;
    }
    return at;
}

static void select_lines(struct frame_selection *selection, const Wire__Stack *other)
{
    const Wire__Stack *stack = selection->stack;
    size_t user_frame = next_user_frame(stack, 0);
    select_line(selection, 0);
    select_line(selection, user_frame);
    select_line(selection, first_difference(stack, other));
    /* A program that is an installed package has only library frames to show. */
    bool is_installed = user_frame == stack->n_frames;
    for (size_t at = 0; at < stack->n_frames; at++) {
        if (is_installed || next_user_frame(stack, at) == at) {
            select_line(selection, at);
        }
    }
    qsort(selection->lines, selection->count, sizeof *selection->lines, compare_uint32);
}

static void print_line(const char *line, size_t left_out, int indent)
{
    screen_print(PLAIN, "%*s%s%s", indent, "", line,
                 left_out > 0 ? PHRASE("  (+%zu)", left_out) : "");
    putchar('\n');
}

static const char *without_packages_folder(const char *line)
{
    const char *folder = strstr(line, "-packages/");
    return folder != NULL ? folder + strlen("-packages/") : line;
}

bool frames_print(const Wire__Stack *stack, const Wire__Stack *other, size_t most_lines, int indent)
{
    if (stack->n_frames <= most_lines) {
        for (size_t at = 0; at < stack->n_frames; at++) {
            print_line(stack->frames[at], 0, indent);
        }
        return true;
    }
    struct frame_selection selection = {.stack = stack, .most = MIN(most_lines, MOST_SELECTED)};
    select_lines(&selection, other);
    for (size_t i = 0; i < selection.count; i++) {
        size_t next = i + 1 < selection.count ? selection.lines[i + 1] : stack->n_frames;
        print_line(without_packages_folder(stack->frames[selection.lines[i]]),
                   next - selection.lines[i] - 1, indent);
    }
    return false;
}

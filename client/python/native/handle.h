/*
 * The library's objects as Python holds them. The library forbids using an object during or after
 * its freeing; handles turn every such use into an error, or make the freeing wait.
 *
 * They form trees that mirror the library's ownership. Each is owned by a capsule, and holds a
 * reference to its owner's. The GIL guards all but the atomic fields.
 */
#pragma once

#include <Python.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/list.h"

enum handle_kind {
    HANDLE_KEYS,
    HANDLE_GROUP,
    HANDLE_LAYOUT,
    HANDLE_MESH,
    HANDLE_COMM,
    HANDLE_NETWORK,
};

/* When an object is freed, unless its owner is freed first. */
enum lifetime {
    BORROWED,  /* Never. */
    COLLECTED, /* When it is closed, or with the last reference. */
    KEPT,      /* Only when it is closed: peers would notice, or it can be found again. */
};

struct handle {
    enum handle_kind kind;
    enum lifetime lifetime;
    void *object; /* NULL once it is gone. */
    PyObject *capsule;
    pid_t process;

    struct handle *owner, *root;
    struct list link, children;

    atomic_bool closing; /* No more calls may start, and those that wait are interrupted. */
    int uses;            /* Calls on this or anything that it owns. */
    int frees;           /* How many of those calls are freeing something. */
    int pins;            /* Calls that may touch whatever this owns. */
    atomic_int inside;   /* For a root: how many threads are in the library without the GIL. */
    int alarm_pipe;      /* For a world: where alarms are written, or -1. */
};

/* Returns a capsule, or None for a NULL object. On failure the object is left to its owner. */
PyObject *handle_new(enum handle_kind kind, void *object, struct handle *owner,
                     enum lifetime lifetime);

/* NULL, with an exception, if it is no handle's capsule. */
struct handle *handle_of(PyObject *capsule);

/* The handle that an object already has, at or below `top`; or NULL. */
struct handle *handle_find(struct handle *top, enum handle_kind kind, const void *object);

/* Returns the outermost of the handle and its owners that is closing, or NULL. Needs no GIL. */
const struct handle *handle_closed(const struct handle *handle);

/* Whether it belongs to the process that this one was forked from. */
bool handle_is_inherited(const struct handle *handle);

/* Adds to `uses`, all the way up. */
void handle_use(struct handle *handle, int change);

/* Whether no call stands in the way of freeing it. */
bool handle_is_idle(const struct handle *handle);

/* Frees an idle handle's object, and with it all that it owns. Releases the GIL meanwhile. */
void handle_release(struct handle *handle);

/* An on_exit() function, for after Python has finished. Success leaves every world. */
void handle_leave_all(int exit_code, void *unused);

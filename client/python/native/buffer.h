/*
 * The part of Python's buffer protocol that the binding uses. It joined the stable ABI in 3.11,
 * just as 3.10 exports it, but the headers hide it from a module that is built for 3.10.
 */
#pragma once

#include <Python.h>

typedef struct {
    void *buf;
    PyObject *obj;
    Py_ssize_t len, itemsize;
    int readonly, ndim;
    char *format;
    Py_ssize_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;

enum {
    PyBUF_FULL_RO = 0x11c /* Any layout, with its format, writable or not. */
};

PyAPI_FUNC(int) PyObject_CheckBuffer(PyObject *object);
PyAPI_FUNC(int) PyObject_GetBuffer(PyObject *object, Py_buffer *view, int flags);
PyAPI_FUNC(int) PyBuffer_IsContiguous(const Py_buffer *view, char order);
PyAPI_FUNC(void) PyBuffer_Release(Py_buffer *view);

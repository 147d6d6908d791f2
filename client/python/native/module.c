/* muster._native: one function for each binding. The classes in muster/ are built on them. */
#include "call.h"

static PyObject *dispatch(PyObject *capsule, PyObject *arguments)
{
    return call_binding(PyCapsule_GetPointer(capsule, NULL), arguments);
}

static bool add_binding(PyObject *module, const struct binding *binding)
{
    static PyMethodDef method = {"muster_call", dispatch, METH_VARARGS, NULL};
    PyObject *capsule = PyCapsule_New((void *)binding, NULL, NULL);
    PyObject *function = capsule == NULL ? NULL : PyCFunction_New(&method, capsule);
    bool added = PyModule_AddObjectRef(module, binding->name, function) == 0;
    Py_XDECREF(function);
    Py_XDECREF(capsule);
    return added;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "muster._native",
                                     .m_size = -1};
    static const struct binding *const tables[] = {
        WORLD_BINDINGS, KEYS_BINDINGS, GROUP_BINDINGS,   LAYOUT_BINDINGS,
        MESH_BINDINGS,  COMM_BINDINGS, PROFILE_BINDINGS,
    };
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; i < LENGTH(tables); i++) {
        for (const struct binding *at = tables[i]; module != NULL && at->name != NULL; at++) {
            if (!add_binding(module, at)) {
                Py_CLEAR(module);
            }
        }
    }
    return module;
}

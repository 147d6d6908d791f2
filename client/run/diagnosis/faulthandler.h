/* Turns a dump of Python's faulthandler into a stack for the store. */
#pragma once

#include <event2/buffer.h>

/* Drains what Python's faulthandler has written, and adds it to `stack` as WorkerSample.stack. */
void faulthandler_read(struct evbuffer *dump, struct evbuffer *stack);

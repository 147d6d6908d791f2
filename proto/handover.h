/*
 * A static launch line has one port for both its private store and MASTER_PORT. The store accepts
 * every connection there, and hands those that are not its own to its launcher.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    /*
     * A launcher sends this byte before its Greeting. No other protocol on the port starts with it.
     */
    GREETING_FIRST_BYTE = 0xC7
};

/* Whether a connection that starts with this byte is for the launcher's gateway. */
bool handover_is_due(uint8_t first_byte);

/* `channel` is a Unix packet socket. Neither blocks, and each sets errno if it fails. */
bool handover_send(int channel, int fd);
int handover_receive(int channel); /* -1 on failure; with EPIPE, the other end is gone. */

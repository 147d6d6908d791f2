#include "tests/fuzz/script_tcpstore.h"

static void collect(void *context, const void *data, size_t size)
{
    struct script *bytes = context;
    memcpy(bytes->bytes + bytes->size, data, size);
    bytes->size += size;
}

void script_add_tcpstore(struct script *script, uint8_t tag, enum tcpstore_op op)
{
    ProtobufCBinaryData strings[] = {BYTES("k"), BYTES("1")};
    bool keyless = op == TCPSTORE_VALIDATE || op == TCPSTORE_NUM_KEYS || op == TCPSTORE_PING ||
                   op == TCPSTORE_CANCEL_WAIT || op == TCPSTORE_LIST_KEYS;
    struct tcpstore_request request = {op, keyless ? 0 : 1, strings + 1, strings,
                                       op == TCPSTORE_VALIDATE ? TCPSTORE_MAGIC : 2};
    struct script encoded = {0};
    tcpstore_write_request(&request, collect, &encoded);
    script_add(script, tag, encoded.bytes, encoded.size);
}

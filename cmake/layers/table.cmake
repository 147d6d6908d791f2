# Who may include what. A file belongs to the layer that names it most closely: in full, without its
# extension, or by a folder. It may include its own layer, those that the layer USES, and theirs.
# A layer can only use earlier ones, so dependencies run one way.

# The part of the C library that knows no socket, file or clock; then the rest, and other libraries.
layer(plain_c <assert> <endian> <errno> <inttypes> <limits> <stdalign> <stdarg> <stdbool> <stddef>
              <stdint> <stdlib> <string> <strings> <sys/param>)
layer(system     <*>  USES plain_c)
layer(protobuf_c <protobuf-c>)
layer(libevent   <event2> <event>)
layer(openssl    <openssl>)
layer(jansson    <jansson>)
layer(sqlite     <sqlite3>)
layer(curl       <curl>)
layer(systemd    <systemd>)
layer(hwloc      <hwloc>)
layer(python     <Python>)

layer(base       base  USES plain_c)
layer(base_system base/cgroup base/clock base/file base/log base/random base/thread
                 base/flags base/spool base/variables
                 base/ranks.c base/text.c # They format into memory with <stdio.h>.
                 USES base system)

layer(messages   proto/frame proto/message proto/muster proto/operation proto/stack
                 proto/tcpstore proto/tcpstore_native proto/topology  USES base protobuf_c)
layer(proto      proto       USES messages base_system libevent openssl)
layer(json       proto/json  USES proto jansson)

layer(core_api   server/core/batch.h server/core/core.h server/core/journal.h  USES messages)
layer(core       server/core     USES core_api)
layer(journal    server/journal  USES core_api proto curl jansson sqlite)
layer(net        server/net      USES journal)
layer(http       server/http     USES net json)
layer(musterd    server          USES http systemd)

layer(api        client/include   USES system)
layer(common     client/common    USES api base_system)
layer(layout     client/layout    USES common)
layer(backends   client/backends  USES common)
layer(sdk_hooks  client/sdk/binding.h  USES api)
layer(link       client/link      USES common proto)
layer(sdk        client/sdk       USES backends layout link sdk_hooks)
layer(binding    client/python    USES common python sdk_hooks)
layer(storectl   client/storectl  USES backends json layout link)

layer(run_os        client/run/os         USES link)
layer(run_output    client/run/output     USES run_os jansson)
layer(run_config    client/run/config     USES run_output)
layer(run_store     client/run/store      USES run_config)
layer(run_hostfile  client/run/hostfile   USES run_store)
layer(run_witness   client/run/witness    USES run_os)
layer(run_check     client/run/check      USES run_output backends)
layer(run_hardware  client/run/hardware   USES run_config backends hwloc)
layer(run_hook      client/run/hook       USES run_config)
layer(run_mpi       client/run/mpi        USES run_config backends)
layer(run_gateway   client/run/gateway    USES run_mpi run_store)
layer(run_spawn     client/run/spawn      USES run_hardware run_hook run_mpi)
layer(run_warm      client/run/warm       USES run_spawn)
layer(run_diagnosis client/run/diagnosis  USES run_gateway run_spawn)
layer(run_workers   client/run/workers    USES run_diagnosis run_warm)
layer(run_agent     client/run/agent      USES run_check run_witness run_workers)
layer(run           client/run            USES run_agent run_hook run_hostfile)

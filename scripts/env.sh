# shellcheck shell=bash
# Where ./dev installs things, and what programs need in order to find them.
# Source it to run tests or examples by hand.

export MUSTER_DEPS=${MUSTER_DEPS:-$HOME/.cache/muster}
[[ $MUSTER_DEPS == /* ]] || MUSTER_DEPS=$PWD/$MUSTER_DEPS

if [[ -e $MUSTER_DEPS/ucc/.ready ]]; then
    export MUSTER_UCC_LIBRARY=${MUSTER_UCC_LIBRARY:-$MUSTER_DEPS/ucc/lib/libucc.so.1}
fi
export UCX_NET_DEVICES=${UCX_NET_DEVICES:-lo} # Tests and the demo stay on this machine.

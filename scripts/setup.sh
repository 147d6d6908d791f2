# shellcheck shell=bash
# Installs what is missing: system packages with apt, the rest into $MUSTER_DEPS.

venv=$MUSTER_DEPS/venv
torch_version=2.14.1
ucc_version=1.8.0
matplotlib_version=3.10.7
# Intel's oneccl-cpu wheel has no C API. This one has, and a CPU plugin that needs the others.
oneccl_wheels=(oneccl==2021.17.2 impi-rt==2021.17.2 intel-sycl-rt==2025.3.2
    intel-cmplr-lib-rt==2025.3.2 intel-cmplr-lib-ur==2025.3.2)
kubernetes_packages=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0)
wheel_tools=(auditwheel==6.8.2 patchelf==0.19.3.0 scikit-build-core==1.2.1 wheel==0.48.0)
oldest_python=(python=3.10 pytorch-cpu=2.10.0 numpy pip)
# The newest PyTorch on PyPI with what trains on it, and the oldest that docs/pytorch.md claims.
frameworks=(torch==2.16.0 transformers==5.27.1 accelerate==1.16.0 lightning==2.6.6
    deepspeed==0.20.4 torchft==0.2.0
    opentelemetry-sdk==1.39.1) # torchft imports a class that the newest lacks.
oldest_torch=(torch==2.3.0 numpy==1.26.4)
jax=(jax==0.12.2)
# The oldest NCCL that Muster supports and the newest, each with its runtime and that one's headers.
oldest_nccl=(nvidia-nccl-cu11==2.14.3 nvidia-cuda-runtime-cu11==11.8.89 nvidia-cuda-nvcc-cu11==11.8.89)
newest_nccl=(nvidia-nccl-cu13==2.32.7 nvidia-cuda-runtime==13.5.76 nvidia-cuda-crt==13.5.79)
mpi_libraries=(mpich=4.3 openmpi=5)
intel_mpi=(impi-rt==2021.17.2 mpi4py==4.1.1)
clang_version=14 # Other versions format and warn differently.

note() {
    printf 'dev: %s\n' "$*" >&2
}

fail() {
    note "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# --- System packages

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        sudo "$@"
    fi
}

apt_install() {
    (($# > 0)) || return 0
    have apt-get || fail "install your system's counterparts of these Debian packages: $*"
    if ((EUID == 0)); then
        note "installing with apt: $*"
    else
        have sudo || fail "there is no sudo here; as root, run: apt-get install $*"
        note "using sudo to install with apt: $*"
    fi
    as_root apt-get update -qq || note "apt-get update failed; trying the lists at hand"
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# Each argument is COMMAND:PACKAGE, or MODULE.pc:PACKAGE for a library that pkg-config knows.
need() {
    local entry probe missing=()
    for entry; do
        probe=${entry%%:*}
        case $probe in
        *.pc) pkg-config --exists "${probe%.pc}" 2>/dev/null ;;
        *) have "$probe" ;;
        esac || missing+=("${entry#*:}")
    done
    apt_install "${missing[@]}"
}

# Like need, for what the build can do without. It says itself what it then leaves out.
want() {
    (need "$@") || note "going on without what is missing of: ${*#*:}"
}

need_compiler() {
    need cc:build-essential cmake:cmake ninja:ninja-build pkg-config:pkg-config \
        protoc-c:protobuf-c-compiler libprotobuf-c.pc:libprotobuf-c-dev \
        libssl.pc:libssl-dev libevent_core.pc:libevent-dev jansson.pc:libjansson-dev \
        cmocka.pc:libcmocka-dev sqlite3.pc:libsqlite3-dev
    want hwloc.pc:libhwloc-dev libcurl.pc:libcurl4-openssl-dev libsystemd.pc:libsystemd-dev
}

need_deb_tools() {
    need dpkg-shlibdeps:dpkg-dev file:file help2man:help2man
}

need_test_tools() {
    need c++:g++ openssl:openssl ip:iproute2 nft:nftables ps:procps \
        bwrap:bubblewrap curl:curl git:git abidiff:abigail-tools jq:jq \
        help2man:help2man mandoc:mandoc bash-completion.pc:bash-completion zsh:zsh
    need_mpi
    need_etcd
}

need_mpi() {
    need mpiexec.mpich:mpich mpich.pc:libmpich-dev mpirun.openmpi:openmpi-bin \
        ompi-c.pc:libopenmpi-dev pmix.pc:libpmix-dev
}

can_link_fuzzer() {
    echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
        clang -fsanitize=fuzzer,address,undefined -x c -o /dev/null - 2>/dev/null
}

# Some distributions pack libFuzzer with clang, and others apart.
need_fuzzer() {
    need clang:clang c++:g++
    can_link_fuzzer || apt_install libclang-rt-dev
}

need_linters() {
    need git:git jq:jq shellcheck:shellcheck
    local suffix=-$clang_version
    if ! have "clang-tidy$suffix" && ! apt-cache show "clang-tidy$suffix" &>/dev/null; then
        note "clang-tidy$suffix is not on offer; this system's own may report differently"
        suffix=
    fi
    export CLANG_FORMAT=clang-format$suffix CLANG_TIDY=clang-tidy$suffix
    need "$CLANG_FORMAT:$CLANG_FORMAT" "$CLANG_TIDY:$CLANG_TIDY"
}

# --- $MUSTER_DEPS

# once NAME RECIPE COMMAND... runs the command unless it has succeeded for this recipe before.
# NAME is a stamp file inside the folder that the command fills, so both are deleted together.
once() {
    local stamp=$MUSTER_DEPS/$1 recipe=$2
    [[ $(cat "$stamp" 2>/dev/null) != "$recipe" ]] || return 0
    mkdir -p "$MUSTER_DEPS"
    # Commands replace folders in there, so it must be nobody else's.
    [[ -e $MUSTER_DEPS/lock || -z $(ls -A "$MUSTER_DEPS") ]] ||
        fail "$MUSTER_DEPS holds other files; set MUSTER_DEPS to a new or empty folder"
    {
        flock 9 # Another checkout may be at the same work.
        [[ $(cat "$stamp" 2>/dev/null) != "$recipe" ]] || return 0
        "${@:3}" || return
        printf '%s\n' "$recipe" >"$stamp"
    } 9>"$MUSTER_DEPS/lock"
}

conda_client() {
    command -v micromamba || command -v mamba || command -v conda
}

# conda_create FOLDER PACKAGE...
conda_create() {
    note "installing from conda-forge into $1: ${*:2}"
    rm -rf "$1"
    "$(conda_client)" create --quiet --yes --override-channels --channel conda-forge \
        --prefix "$1" "${@:2}" >/dev/null
}

# A library that cannot be had is no failure: its tests skip, and the demo takes the next best.
need_cpu_backends() {
    if conda_client >/dev/null; then
        once ucc/.ready "$ucc_version" conda_create "$MUSTER_DEPS/ucc" "ucc=$ucc_version" ||
            note "going on without UCC"
    elif [[ ! -e $MUSTER_DEPS/ucc/.ready ]]; then
        note "going on without UCC, which only conda-forge has; install micromamba to get it"
    fi
}

# Makes sure that python3 can make a virtual environment and build an extension.
need_system_python() {
    local check='import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
    python3 -c "$check" 2>/dev/null || apt_install python3 python3-venv python3-dev
}

pip_install() {
    PIP_ROOT_USER_ACTION=ignore "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

create_venv() {
    if conda_client >/dev/null; then
        conda_create "$venv" "pytorch-cpu=$torch_version" numpy pip
        return
    fi
    need_system_python || return
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "the tests need Python 3.11 or newer as python3, or else micromamba"
    note "installing PyTorch $torch_version from PyPI into $venv: several GB, CUDA included;" \
        "with micromamba on the PATH this would be a CPU build of 330 MB"
    python3 -m venv --clear "$venv" && pip_install "torch==$torch_version" numpy
}

install_oneccl() {
    note "installing from PyPI into $MUSTER_DEPS/oneccl: ${oneccl_wheels[*]}"
    rm -rf "$MUSTER_DEPS/oneccl"
    pip_install --no-deps --ignore-installed --no-warn-script-location \
        --prefix "$MUSTER_DEPS/oneccl" "${oneccl_wheels[@]}" || return
    rm "$MUSTER_DEPS"/oneccl/lib/libccl.so{,.1.0} # Copies of libccl.so.1, 330 MB each.
}

# Only the tests use it. Call need_python first.
need_oneccl() {
    once oneccl/.ready "${oneccl_wheels[*]}" install_oneccl || note "going on without oneCCL"
}

need_python() {
    once venv/.torch "$torch_version" create_venv || fail "could not set up $venv"
    once venv/.tools "$(<scripts/requirements.txt)" pip_install -r scripts/requirements.txt ||
        fail "could not install scripts/requirements.txt into $venv"
}

# create_environment NAME PYTHON PACKAGE... takes the system's Python if it cannot have that version.
create_environment() {
    local folder=$MUSTER_DEPS/$1
    if conda_client >/dev/null; then
        conda_create "$folder" "python=$2" pip
    else
        need_system_python && python3 -m venv --clear "$folder"
    fi || return
    note "installing from PyPI into $folder: ${*:3}"
    venv=$folder pip_install "${@:3}"
}

need_wheel_tools() {
    once wheel-tools/.ready "${wheel_tools[*]}" \
        create_environment wheel-tools 3.13 "${wheel_tools[@]}" ||
        fail "could not install ${wheel_tools[*]}, which need Python 3.11 or newer"
}

# need_sysroot_of ARCH installs the compiler, C library and libraries for that processor's wheel.
need_sysroot_of() {
    have micromamba || fail "a wheel for glibc 2.28 on $1 takes micromamba; install that first"
    need c++:g++ dpkg-source:dpkg-dev jq:jq make:make
    once "manylinux/$1/.ready" "$(cksum <scripts/sysroot)" make_sysroot "$1" ||
        fail "could not make the sysroot for $1; see $MUSTER_DEPS/manylinux/$1.log"
}

make_sysroot() {
    local folder=$MUSTER_DEPS/manylinux/$1
    note "installing a compiler and libraries for glibc 2.28 into $folder"
    mkdir -p "$folder"
    scripts/sysroot "$1" "$folder" &>"$folder.log"
}

# The oldest Python that the wheel serves, for each processor. The one for Arm runs under qemu.
need_oldest_pythons() {
    once oldest-python/x86_64/.ready "${oldest_python[*]}" \
        conda_create "$MUSTER_DEPS/oldest-python/x86_64" "${oldest_python[@]}" ||
        fail "could not install ${oldest_python[*]}"
    once oldest-python/aarch64/.ready "${oldest_python[0]}" conda_create \
        "$MUSTER_DEPS/oldest-python/aarch64" --platform linux-aarch64 --no-pyc "${oldest_python[0]}" ||
        fail "could not install ${oldest_python[0]} for aarch64"
}

need_frameworks() {
    once frameworks/.ready "${frameworks[*]}" create_environment frameworks 3.12 "${frameworks[@]}" ||
        fail "could not install ${frameworks[*]}"
}

need_oldest_torch() {
    # That torchrun crashes under Python 3.12, and there are no wheels for later ones.
    once oldest-torch/.ready "${oldest_torch[*]}" \
        create_environment oldest-torch 3.11 "${oldest_torch[@]}" ||
        fail "could not install ${oldest_torch[*]}, which need Python 3.11, or micromamba"
}

need_mpi4py() {
    local library
    for library in "${mpi_libraries[@]}"; do
        once "${library%=*}/.ready" "$library" \
            conda_create "$MUSTER_DEPS/${library%=*}" "$library" python=3.12 mpi4py ||
            fail "could not install $library, which needs micromamba"
    done
    once intel-mpi/.ready "${intel_mpi[*]}" create_environment intel-mpi 3.12 "${intel_mpi[@]}" ||
        fail "could not install ${intel_mpi[*]}"
}

need_jax() {
    once jax/.ready "${jax[*]}" create_environment jax 3.13 "${jax[@]}" ||
        fail "could not install ${jax[*]}"
}

# download_wheels FOLDER PACKAGE...
download_wheels() {
    note "downloading from PyPI into $MUSTER_DEPS/$1: ${*:2}"
    rm -rf "${MUSTER_DEPS:?}/$1"
    "$venv/bin/python" -m pip download --quiet --disable-pip-version-check --no-deps \
        --only-binary :all: --dest "$MUSTER_DEPS/$1" "${@:2}"
}

# Call need_python first.
need_nccl_wheels() {
    once oldest-nccl/.ready "${oldest_nccl[*]}" download_wheels oldest-nccl "${oldest_nccl[@]}" ||
        fail "could not download ${oldest_nccl[*]}"
    once newest-nccl/.ready "${newest_nccl[*]}" download_wheels newest-nccl "${newest_nccl[@]}" ||
        fail "could not download ${newest_nccl[*]}"
}

need_kubernetes() {
    if conda_client >/dev/null; then
        once kubernetes/.ready "${kubernetes_packages[*]}" \
            conda_create "$MUSTER_DEPS/kubernetes" "${kubernetes_packages[@]}" ||
            note "going on without Kubernetes"
    fi
}

# unpack FOLDER PACKAGE... is for servers: to install them would add users and start services.
unpack() (
    local package folder=$MUSTER_DEPS/$1
    note "unpacking into $folder: ${*:2}"
    rm -rf "$folder"
    mkdir "$folder" && cd "$folder" || exit
    local download=(apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${@:2}")
    "${download[@]}" 2>/dev/null ||
        { ((EUID == 0)) && apt-get update -qq && "${download[@]}"; } || exit
    for package in *.deb; do
        dpkg-deb --extract "$package" . || exit
    done
)

need_slurm() {
    once slurm/.ready slurm unpack slurm slurmctld slurmd slurm-client slurm-wlm-basic-plugins ||
        note "going on without Slurm"
}

need_sshd() {
    need ssh:openssh-client tcsh:tcsh fish:fish
    once sshd/.ready sshd unpack sshd openssh-server libwrap0 || fail "could not unpack sshd"
}

need_etcd() {
    once etcd/.ready etcd unpack etcd etcd-server etcd-client || note "going on without etcd"
}

need_monitoring_tools() {
    need systemd-analyze:systemd
    want chromium-headless-shell:chromium-headless-shell # Ubuntu has only a snap.
    local packages=(prometheus)
    # Newer systems keep promtool in a package of its own.
    if [[ $(apt-cache show promtool 2>/dev/null) == *Filename:* ]]; then packages+=(promtool); fi
    once prometheus/.ready "${packages[*]}" unpack prometheus "${packages[@]}" ||
        note "going on without Prometheus"
}

# need_root_of SUITE makes a minimal Debian to install packages in.
need_root_of() {
    need debootstrap:debootstrap
    once "roots/$1/.ready" "$1" bootstrap "$1" || fail "could not make a root of Debian $1"
}

bootstrap() {
    note "installing Debian $1 into $MUSTER_DEPS/roots/$1"
    ((EUID == 0)) || fail "that takes root"
    rm -rf --one-file-system "$MUSTER_DEPS/roots/$1"
    mkdir -p "$MUSTER_DEPS/roots"
    unshare --mount debootstrap --variant=minbase "$1" "$MUSTER_DEPS/roots/$1" >/dev/null
}

# Without Valkey, the benchmark says so and compares with TCPStore alone.
need_bench_tools() {
    need ip:iproute2
    need_mpi
    need_etcd
    once venv/.plots "$matplotlib_version" pip_install "matplotlib==$matplotlib_version" ||
        fail "could not install matplotlib into $venv"
    if ! have valkey-server && conda_client >/dev/null; then
        once valkey/.ready valkey conda_create "$MUSTER_DEPS/valkey" valkey-server ||
            note "going on without Valkey"
    fi
}

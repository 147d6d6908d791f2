"""The real packages, on clean systems. `./dev campaign packages` makes them and runs this."""

import json
import re
import secrets
import venv
import zipfile

import pytest

from support import ROOT, program
from support.roots import Root, follow_dockerfile
from support.trainers import RIGHT

STORE_BACKEND = {"MUSTER_BACKEND": "store"}


def bring(root, pattern):
    """Copies the newest such package into the root, and returns its path there."""
    package = max(ROOT.glob(f"dist/{pattern}"), key=lambda path: path.stat().st_mtime)
    root.copy_in(package, "/tmp")
    return f"/tmp/{package.name}"


def run_job(root, launcher, trainer, **options):
    job = root.shell(f"{launcher} --nproc-per-node=8 {trainer}", env=STORE_BACKEND, **options)
    assert re.search(RIGHT, job.out)


def build_and_run_trainers(root, trainers):
    root.apt_install(
        "g++", "cmake", "make", "pkg-config", "libevent-dev", "libprotobuf-c-dev", "libssl-dev"
    )
    root.copy_in(trainers.folder, "/trainers")
    root.shell("cd /trainers; cmake .; make; cc demo.c $(pkg-config --cflags --libs muster)")
    for name in "a.out", "c_muster", "cpp_muster", "c_muster_static", "cpp_muster_static":
        run_job(root, "muster-run", f"/trainers/{name}")


def test_the_debian_package_installs_runs_jobs_and_purges(processes, trainers, tmp_path):
    root = Root(processes, "bookworm", tmp_path / "root")
    deb = bring(root, "muster_*.deb")
    root.apt_install(deb)
    root.shell("muster-run --nproc-per-node=2 --numa-binding=node storectl barrier all 2")
    unreachable = root.shell("timeout 2 musterd --etcd=http://127.0.0.1:1", code=124)
    assert "libcurl" not in unreachable.err
    assert not list(root.folder.glob("etc/systemd/system/*/muster*"))

    token = root.folder / "etc/muster/token"
    secret = token.read_text()
    assert token.stat().st_mode & 0o777 == 0o600
    root.shell(f"storectl token --token-file /etc/muster/token job; dpkg --install {deb}")
    assert token.read_text() == secret

    build_and_run_trainers(root, trainers)
    root.shell("dpkg --purge muster")
    assert root.shell("find /etc /usr /var/lib -name '*muster*'").out == ""


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_the_wheel_runs_a_job_where_there_is_only_python(processes, tmp_path, suite):
    root = Root(processes, suite, tmp_path / "root")
    root.apt_install("python3-venv", "openssl")
    root.copy_in(ROOT / "examples/estimate_pi.py", "/")
    wheel = bring(root, "*_x86_64.whl")
    root.shell(f"python3 -m venv /venv; /venv/bin/pip install --no-index {wheel}")
    run_job(root, "/venv/bin/muster-run --numa-binding=node", "/estimate_pi.py")

    # The wheel's OpenSSL must get along with Python's, in one process.
    root.shell(
        """
        PATH=/venv/bin:$PATH
        openssl req -x509 -newkey ed25519 -noenc -subj /CN=store -keyout key -out cert \\
            -addext subjectAltName=IP:127.0.0.1
        musterd --tls-cert=cert --tls-key=key --data-dir=data &
        export MUSTER_ADDR=tls://127.0.0.1 MUSTER_TLS_CA=cert MUSTER_JOB=job MUSTER_TIMEOUT=60
        python -c 'import ssl, muster; ssl.create_default_context(); muster.join(world_size=1)'
        """
    )


def test_the_wheel_that_is_made_without_micromamba_runs_a_job(trainers):
    trainers.call(ROOT / "scripts/package", "wheel", ".")
    (wheel,) = trainers.folder.glob("muster_rendezvous-*-cp310-abi3-manylinux_*.whl")
    assert any("licenses/libssl" in name for name in zipfile.ZipFile(wheel).namelist())
    home = trainers.folder / "venv"
    venv.create(home, with_pip=True)
    trainers.call(home / "bin/pip", "install", "--no-index", wheel)
    trainers.run(home / "bin/muster-run", "estimate_pi.py")


def test_pip_installs_from_a_git_url(trainers):
    home = trainers.folder / "venv"
    venv.create(home, with_pip=True)
    with_lookups = {"RES_OPTIONS": None}  # pip fetches its build tools.
    trainers.call(home / "bin/pip", "install", f"git+file://{ROOT}", env=with_lookups)
    trainers.run(home / "bin/muster-run", "estimate_pi.py")


def test_fetchcontent_clones_and_builds_the_library(trainers):
    trainers.configure(
        "-DHOW=fetch", f"-DCHECKOUT={ROOT}", "-DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON"
    )
    for trainer in trainers.build():
        trainers.run(ROOT / "build/bin/muster-run", trainer)


def test_a_build_without_the_optional_libraries_works_and_says_so(trainers):
    hiding = trainers.folder / "pkg-config"
    hiding.write_text(
        '#!/bin/sh\ncase "$*" in *hwloc* | *libcurl* | *libsystemd*) exit 1 ;; esac\n'
        'exec pkg-config "$@"\n'
    )
    hiding.chmod(0o755)
    flags = f"-DCHECKOUT={ROOT}", "-DMUSTER_PROGRAMS=ON", f"-DPKG_CONFIG_EXECUTABLE={hiding}"
    said = trainers.configure("-DHOW=subdirectory", "-DMUSTER_WERROR=ON", *flags).err
    assert len(re.findall(r"Leaving out .*: pkg-config finds no", said)) == 3

    programs = trainers.folder / "build/muster/bin"
    trainers.run(programs / "muster-run", trainers.build()[0])
    binding = trainers.call(programs / "muster-run", "--numa-binding=node", "true", code=2)
    assert "built without hwloc" in binding.err
    assert (
        "libcurl" in trainers.call(programs / "musterd", "--etcd=http://127.0.0.1:1", code=None).err
    )
    assert "finds no hwloc" in trainers.configure("-DMUSTER_WITH_HWLOC=ON", code=1).err


def test_the_dockerfile_s_steps_make_a_store_that_serves(processes, network, trainers, tmp_path):
    stages = follow_dockerfile(processes, ROOT / "deploy/docker/Dockerfile", ROOT, tmp_path)
    image, builder = stages[None], stages["build"]
    assert not (image.folder / "etc/muster").exists()
    assert "--insecure" in image.start(*image.entrypoint).finish(1).err

    (image.folder / "tmp/token").write_text(secrets.token_hex(32))
    (address, at_store), (_, at_node) = network.add_host(), network.add_host()
    store = image.start(*image.entrypoint, "--token-file=/tmp/token", via=at_store)
    store.wait_for_output("listening on")
    token = image.shell("storectl token --token-file /tmp/token job").out

    # The first stage has a compiler, so this is also where Debian 13 gets its trainers.
    builder.shell("dpkg --install dist/*.deb")
    build_and_run_trainers(builder, trainers)
    builder.env |= {"MUSTER_ADDR": address, "MUSTER_JOB": "job", "MUSTER_TOKEN": token}
    run_job(builder, "muster-run", "/trainers/c_muster", via=at_node)
    status = builder.shell("storectl status --json", via=at_node).out
    assert [job["name"] for job in json.loads(status)["jobs"]] == ["job"]
    assert (image.folder / "var/lib/muster/journal.db").exists()


def test_a_parent_project_gets_the_library_and_nothing_else(trainers):
    def cache():
        text = (trainers.folder / "build/CMakeCache.txt").read_text()
        return dict(re.findall(r"^([^#/_][^:\n]*):(?!INTERNAL)\w+=(.*)$", text, re.MULTILINE))

    trainers.configure("-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", code=1)  # It finds no Muster.
    before = cache()
    trainers.configure("-DHOW=fetch", f"-DFETCHCONTENT_SOURCE_DIR_MUSTER={ROOT}")
    changed = {name for name, _ in cache().items() - before.items()}
    ours_or_shared = re.compile(r"(?i)muster|^HOW$|^FETCHCONTENT_|^PKG_CONFIG_|^GIT_")
    assert [name for name in changed if not ours_or_shared.search(name)] == []

    built = trainers.build()
    assert len(built) == 4
    for trainer in built:
        trainers.run(program("muster-run"), trainer)
    commands = trainers.call("ninja", "-C", "build", "-t", "commands").out
    (own,) = re.findall(r"^.*c_muster.dir/demo.c.o -c .*$", commands, re.MULTILINE)
    assert not re.search(r" -(W|D|f|std|O)", own)
    assert "server/" not in commands
    trainers.call("cmake", "--install", "build", "--prefix", "prefix")
    assert not (trainers.folder / "prefix").exists()

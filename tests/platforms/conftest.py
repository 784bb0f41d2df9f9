"""The places in which nsbox is tried. A test that asks for `guest` runs in each of them."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("world", "guest")
from guest import (  # noqa: E402
    AS_USER, Podman, documented_fix, like_docker, virtual_machine, with_sysctl,
)

GUESTS = {
    "container-root": ("container_as_root", ""),
    "container-user": ("container_as_user", ""),
    "container-in-a-user-namespace": ("container_with_mapped_ids", ""),
    "container-like-docker": ("container_like_docker", ""),
    "vm-root": ("vm", ""),
    "vm-user": ("vm", AS_USER),
    "vm-root-without-user-namespaces": ("vm", with_sysctl("user.max_user_namespaces", 0)),
    "vm-user-on-read-only-root": ("vm", f"unshare -m read-only-root {AS_USER}"),
}


def pytest_configure():
    os.umask(0o022)


@pytest.fixture(scope="session")
def podman():
    if os.getuid() != 0:
        pytest.fail("these containers need root: sudo make test-container")
    # Not pytest's directory, whose path is too long for Podman's sockets.
    directory = Path(tempfile.mkdtemp(prefix="nsbox-podman-"))
    directory.chmod(0o711)
    yield Podman(directory)
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def container_as_root(podman):
    with podman.container() as shell:
        yield shell.start_web_server()


@pytest.fixture(scope="session")
def container_as_user(podman):
    with podman.container("--user=1000:1000") as shell:
        yield shell.start_web_server()


@pytest.fixture(scope="session")
def container_with_mapped_ids(podman):
    """Root is not the host's, as under rootless Podman."""
    with podman.container("--uidmap=0:100000:65536") as shell:
        yield shell.start_web_server()


@pytest.fixture(scope="session")
def container_like_docker(podman, tmp_path_factory):
    profile = like_docker(tmp_path_factory.mktemp("profile"), documented_fix())
    with podman.container(profile, "--user=1000:1000", "--cap-drop=all") as shell:
        yield shell.start_web_server()


@pytest.fixture(scope="session")
def vm(tmp_path_factory):
    with virtual_machine(tmp_path_factory.mktemp("vm"), Path(os.environ["NSBOX_VM"])) as shell:
        yield shell.start_web_server()


@pytest.fixture(params=GUESTS)
def guest(request):
    machine, command = GUESTS[request.param]
    return request.getfixturevalue(machine).under(command)

"""What is particular to containers."""

import json
from pathlib import Path

import pytest
from guest import example

CLONE_NAMESPACE_FLAGS = 0x7E020000
MOUNT_CALLS = ["fsconfig", "fsmount", "fsopen", "mount_setattr", "move_mount", "open_tree",
               "umount2"]
HIDES = "echo s >secret; nsbox --proc none --deny-read secret -c 'cat secret 2>&- || echo hidden'"


def with_profile(folder, allowed):
    """Podman's profile with Docker's refusals, less the calls in `allowed`."""
    refused = {"clone", "mount", "pivot_root", "setns", "unshare", *MOUNT_CALLS} - set(allowed)
    profile = json.loads(Path("/usr/share/containers/seccomp.json").read_text())
    profile.update(defaultErrnoRet=1, defaultErrno="EPERM")
    for rule in profile["syscalls"]:
        rule["names"] = [name for name in rule["names"] if name not in {*refused, "clone3"}]
    no_flags = {"index": 0, "value": CLONE_NAMESPACE_FLAGS, "op": "SCMP_CMP_MASKED_EQ"}
    profile["syscalls"].append({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": 38})
    if "clone" in refused:
        profile["syscalls"].append(
            {"names": ["clone"], "action": "SCMP_ACT_ALLOW", "args": [no_flags]})
    (folder / "seccomp.json").write_text(json.dumps(profile))
    return f"--security-opt=seccomp={folder}/seccomp.json"


@pytest.fixture(params=["root", "user"])
def container(request):
    return request.getfixturevalue(f"container_as_{request.param}")


def test_proc_is_empty_and_one_line_says_so(container):
    result = container.run("nsbox ls /proc")
    assert (result.code, result.out) == (0, "")
    assert "proc = host" in result.err and "\n" not in result.err
    assert "proc = host" in container.run("nsbox --doctor").ok()


def test_proc_host_shows_the_surrounding_one_read_only(container):
    result = container.run("nsbox --proc host -c 'cat /proc/1/comm; echo x >/proc/self/comm'")
    assert result.out == "sh\n"
    result.fails("Read-only")


def test_unmasking_gives_a_fresh_proc(podman):
    with podman.container("--security-opt=unmask=/proc/*") as shell:
        assert shell.run("nsbox -c 'echo /proc/[0-9]*'").ok() == "/proc/1 /proc/2\n"


def test_the_host_name_is_kept_though_it_cannot_be_set(container):
    container.run("unshare -Ur -u hostname other").fails("sethostname")
    outside, inside = container.output("hostname; nsbox hostname").split()
    assert inside == outside


def test_the_example_policy(podman, tmp_path):
    (tmp_path / "token").write_text("secret\n")
    with podman.container(f"--volume={tmp_path}:/run/secrets", "--env=TOKEN=secret") as shell:
        assert shell.run(example("container.ini") + """
            look='cat /run/secrets/* 2>&-; echo "[$TOKEN]"; touch made'
            sh -c "$look"; rm made
            nsbox --conf container.ini -c "$look"; ls
        """).ok() == "secret\n[secret]\n[]\ncontainer.ini\nmade\n"


def test_a_read_only_image_and_a_user_with_no_capability(podman):
    options = "--read-only", "--tmpfs=/work:mode=777", "--cap-drop=all", "--user=1000:1000"
    with podman.container(*options, "--security-opt=no-new-privileges") as shell:
        assert shell.run(HIDES).ok() == "hidden\n"


def test_root_without_setfcap(podman):
    with podman.container("--cap-drop=SETFCAP") as shell:
        shell.run(HIDES).refused("CAP_SETFCAP", "--cap-add SETFCAP")
        shell.run("nsbox --doctor >&2 || exit 1").fails("--cap-add SETFCAP")


def test_root_without_setfcap_but_with_sys_admin(podman):
    with podman.container("--cap-drop=SETFCAP", "--cap-add=SYS_ADMIN,NET_ADMIN") as shell:
        assert shell.run(HIDES).ok() == "hidden\n"


@pytest.mark.parametrize("allowed, cause", [([], "new namespaces"), (["clone"], "the mount calls")])
def test_a_profile_like_dockers_is_named(podman, tmp_path, allowed, cause):
    with podman.container(with_profile(tmp_path, allowed)) as shell:
        shell.run(HIDES).refused(f"a seccomp profile refuses {cause}", "seccomp=FILE")
        shell.run("nsbox --doctor >&2 || exit 1").fails(f"a seccomp profile refuses {cause}")


@pytest.mark.parametrize("user", ["0:0", "1000:1000"])
def test_the_documented_cure_for_that_profile(podman, tmp_path, user):
    profile = with_profile(tmp_path, ["clone", *MOUNT_CALLS])
    with podman.container(profile, f"--user={user}") as shell:
        assert shell.run(HIDES).ok() == "hidden\n"

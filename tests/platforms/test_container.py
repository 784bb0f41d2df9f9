"""What is particular to containers."""

import shutil
import signal
from pathlib import Path

import pytest
from guest import documented_fix, example, like_docker, read_only
from world import CHECKOUT, PATIENCE, read_line

HIDES = "echo s >secret; nsbox --proc none --deny-read secret -c 'cat secret 2>&- || echo hidden'"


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
        own, *listed = shell.run("nsbox -c 'echo /proc/$$ /proc/[0-9]*'").ok().split()
    assert listed == ["/proc/1", own]


def test_the_host_name_is_kept_though_it_cannot_be_set(container):
    container.run("unshare -Ur -u hostname other").fails("sethostname")
    outside, inside = container.output("hostname; nsbox hostname").split()
    assert inside == outside


def test_as_process_1_nsbox_passes_on_a_stop_and_cleans_up(podman, tmp_path):
    """Process 1 cannot die of its own signal, and its end kills whatever is still cleaning up."""
    with podman.start(f"--volume={tmp_path}:/work", "minimal", "nsbox", "--allow-write=/work",
                      "--broker=no", "-c", "echo up; exec sleep 20") as process:
        assert read_line(process.stdout.fileno()) == "up"
        assert list(tmp_path.iterdir())
        process.terminate()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_the_example_policy(podman, tmp_path):
    (tmp_path / "token").write_text("secret\n")
    with podman.container(f"--volume={tmp_path}:/run/secrets", "--env=TOKEN=secret") as shell:
        assert shell.run(example("container.ini") + """
            look='cat /run/secrets/* 2>&-; echo "[$TOKEN]"; touch made'
            sh -c "$look"; rm made
            nsbox --conf container.ini -c "$look"; ls
        """).ok() == "secret\n[secret]\n[]\ncontainer.ini\nmade\n"


def test_the_example_policy_has_what_shells_need_of_proc(container):
    assert container.run(example("container.ini") + """
        nsbox --conf container.ini -c 'echo a >/dev/stdout; cat <(echo b)' | cat
    """).ok() == "a\nb\n"


@pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
@pytest.mark.parametrize("namespaces", ["yes", "no"])
def test_java_starts_under_the_example_policy(podman, namespaces):
    """Java finds its libraries through /proc/self/exe. The machine's own stands in for an image."""
    java = Path(str(shutil.which("java"))).resolve()
    volumes = read_only("/usr", "/lib", "/lib64", java.parents[1], *Path("/etc").glob("java*"))
    with podman.container(*volumes, "--tmpfs=/tmp") as shell:
        assert "Runtime Environment" in shell.run(example("container.ini") + f"""
            nsbox --conf container.ini --namespaces {namespaces} {java} --version
        """).ok()


def test_a_read_only_image_and_a_user_with_no_capability(podman):
    options = "--read-only", "--tmpfs=/work:mode=777", "--cap-drop=all", "--user=1000:1000"
    with podman.container(*options, "--security-opt=no-new-privileges") as shell:
        assert shell.run(HIDES).ok() == "hidden\n"


def test_root_without_setfcap(podman):
    with podman.container("--cap-drop=SETFCAP") as shell:
        shell.run("nsbox --namespaces yes true").refused("CAP_SETFCAP", "--cap-add SETFCAP")
        assert "--cap-add SETFCAP" in shell.run("nsbox --doctor").ok()
        assert shell.run(HIDES).out == "hidden\n"


def test_the_capabilities_that_replace_a_user_namespace(podman):
    needed = "SYS_ADMIN,NET_ADMIN,NET_BIND_SERVICE,SETPCAP,SYS_CHROOT"
    with podman.container("--cap-drop=all", f"--cap-add={needed}") as shell:
        assert shell.run(HIDES).ok() == "hidden\n"


@pytest.mark.parametrize("allowed, cause", [([], "new namespaces"), (["clone"], "the mount calls")])
def test_a_profile_like_dockers_is_named(podman, tmp_path, allowed, cause):
    with podman.container(like_docker(tmp_path, allowed)) as shell:
        shell.run(HIDES).refused(f"a seccomp profile refuses {cause}", "seccomp=FILE")
        shell.run("nsbox --doctor >&2 || exit 1").fails(f"a seccomp profile refuses {cause}")


def test_that_profile_still_refusing_pivot_root(podman, tmp_path):
    profile = like_docker(tmp_path, documented_fix() - {"pivot_root", "chroot"})
    with podman.container(profile) as shell:
        assert shell.run(HIDES).ok() == "hidden\n"
    with podman.container(profile, "--cap-drop=SYS_CHROOT") as shell:
        shell.run(HIDES).refused("cannot enter the new root", "allow pivot_root")


def test_doctor_names_what_works_only_in_part(podman, tmp_path):
    profile = like_docker(tmp_path, documented_fix() - {"setns", "process_vm_readv"})
    with podman.container(profile) as shell:
        report = shell.run("nsbox --doctor").ok()
    assert "no   setns" in report and "no   the broker: process_vm_readv" in report


def test_the_demo_runs_with_no_namespaces(podman, tmp_path):
    """The machine's own /usr stands in for an image that has curl."""
    volumes = read_only("/usr", "/lib", "/lib64")
    with podman.container(like_docker(tmp_path, ["process_vm_readv"]), "--tmpfs=/tmp", *volumes,
                          f"--volume={CHECKOUT}/tests/demo.sh:/demo.sh:ro") as shell:
        result = shell.run("sh /demo.sh /bin/nsbox")
    assert result.code == 0 and "not on the allow list" in result.out, result

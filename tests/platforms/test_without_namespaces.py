"""With no namespaces: under a profile like Docker's, and on Linux 6.1 with user namespaces off."""

import pytest
from guest import AS_USER, attempts, example, like_docker, with_sysctl

LOCKED_DOWN = "--read-only", "--tmpfs=/work:mode=777", "--cap-drop=all", "--user=1000:1000"
QUIET = "nsbox --namespaces no"


@pytest.fixture(scope="module", params=["container-root", "container-user", "vm-root", "vm-user"])
def bare(request, tmp_path_factory):
    machine, who = request.param.split("-")
    if machine == "vm":
        shell = request.getfixturevalue("vm").under(with_sysctl("user.max_user_namespaces", 0))
        shell.run("mkdir -p /tmp; chmod 1777 /tmp; ln -sfn /proc/self/fd /dev/fd").ok()
        # With CAP_SYS_ADMIN, root would still get the other namespaces.
        yield shell.under(AS_USER if who == "user" else with_sysctl("user.max_mnt_namespaces", 0))
        return
    profile = like_docker(tmp_path_factory.mktemp("profile"), ["process_vm_readv"])
    options = LOCKED_DOWN if who == "user" else ()
    with request.getfixturevalue("podman").container(profile, *options) as shell:
        yield shell.start_web_server()


def quiet_attempts(shell, setup, flags, **acts):
    return attempts(shell, setup, f"--namespaces no {flags}", **acts)


def test_it_starts_and_says_so_once(bare):
    result = bare.run("nsbox grep CapPrm /proc/self/status")
    assert (result.code, result.out) == (0, "CapPrm:\t0000000000000000\n"), result
    assert "namespaces = no" in result.err and "\n" not in result.err
    bare.run("nsbox --namespaces yes true").refused("Cause")
    assert "A sandbox can start" in bare.run("nsbox --doctor").ok()


def test_files(bare):
    setup = "mkdir -p outside project/keys; cd project; touch .env keys/a token ../outside/f"
    acts = dict(
        write="echo >new && chmod 600 new", temporary="f=$(mktemp) && cp -p .env $f",
        outside="echo >../outside/x", mode="chmod 600 ../outside/f", times="touch .env",
        truncate="truncate -s 1 ../outside/f", absent="echo >.mcp.json", hidden="cat keys/a",
        listing="ls keys >/dev/null", hidden_file="cat token",
    )
    strict = "--allow-write . --deny-write .env --deny-read keys --deny-read token"
    assert quiet_attempts(bare, setup, strict, **acts) == {"write", "temporary"}
    loose = "--allow-write .. --unprotect .mcp.json"
    assert quiet_attempts(bare, setup, loose, **acts) == set(acts)


def test_only_its_own_processes_can_be_reached(bare):
    setup = "sleep 60 >&- 2>&- & export OTHER=$!; trap 'kill $OTHER' EXIT"
    acts = {f"{act}_{whose}": text.format(pid)
            for whose, pid in [("own", "$$"), ("other", "$OTHER")]
            for act, text in dict(kill="kill -0 {}", renice="renice -n 1 -p {}",
                                  environ="cat /proc/{}/environ >/dev/null").items()}
    assert quiet_attempts(bare, setup, "", **acts) == {"kill_own", "renice_own", "environ_own"}


def test_a_signal_to_the_group_stays_inside(bare):
    assert bare.output(f"""
        trap 'echo leaked' USR1
        {QUIET} -c 'trap "echo inside" USR1; kill -USR1 0; kill -KILL $PPID 2>&-; echo ran' | cat
    """) == "inside\nran\n"


def test_nothing_outlives_a_killed_nsbox(bare):
    bare.output(f"""
        mkfifo up; {QUIET} -c 'setsid sleep 60 & echo $!; wait' >up & exec 4<up
        read pid <&4; kill -KILL $!; timeout 20 cat <&4
    """)


def test_the_proxy(bare):
    acts = dict(proxy="wget -qO/dev/null http://localhost:8000",
                direct="wget -Y off -qO/dev/null http://127.0.0.1:8000")
    assert "proxy" in quiet_attempts(bare, "", "--allowed-domains localhost:8000", **acts)
    assert quiet_attempts(bare, "", "", **acts) == set()


def test_the_example_policy_has_a_proc(bare):
    assert bare.output(example("container.ini") + f"""
        {QUIET} --conf container.ini -c 'echo a >/proc/self/fd/1; cat <(echo b)' | cat
    """) == "a\nb\n"

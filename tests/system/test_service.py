"""What a service needs: a user, socket activation, syslog and a bounded tmpfs.

The totals need cgroup v2, so tests/platforms/test_vm_service.py tests them.
"""

import socket

import pytest
from kernel import status_of, tree_of, wait_for_process
from world import PATIENCE, PYTHON, read_line

as_root = pytest.mark.only_as("root")
PASSWD = "root:x:0:0::/root:/bin/sh\nwww:x:4300:4301::/srv/www:/bin/false\n"
GROUP = "www:x:4301:\nlogs:x:4302:other,www\nstaff:x:4303:other\n"


@pytest.fixture
def accounts(world):
    """A `through` that replaces the lists of users and groups."""
    passwd, group = (world.write(world.top / name, text)
                     for name, text in (("passwd", PASSWD), ("group", GROUP)))
    return world.mounting(f"mount --bind {passwd} /etc/passwd; mount --bind {group} /etc/group")


@as_root
@pytest.mark.parametrize("user, expected", [
    ("www", "4300 4301 4302 www /srv/www"),
    ("4300", "4300 4301 4302 www /srv/www"),
    ("www:staff", "4300 4303 www /srv/www"),
    ("4400:4401", "4400 4401 /"),
    ("4400", "4400 4400 /"),
    ("root", "0 0 root /root"),
])
def test_the_users_ids_and_variables(world, accounts, user, expected):
    sandbox = world.start(f"--user={user}", "-c", "echo $USER $HOME; read x",
                          through=accounts, extra_groups=[4500], env={"USER": "root"})
    variables = sandbox.line().split()
    status = status_of(wait_for_process(sandbox.pid, "sh"))
    assert " ".join([*set(status["Uid"]), *set(status["Gid"]), *status["Groups"],
                     *variables]) == expected


@as_root
def test_every_helper_runs_as_the_user(world):
    """The command waits for the broker, the bridge and nsbox-tls in turn."""
    sandbox = world.start(
        "--user=4300", f"--allow-write={world.top}/var/state/", "--allowed-domains=example.test",
        "--denied-requests=POST example.test", "-c",
        f"""touch {world.top}/var/state/made; getent hosts other.test; : < $SSL_CERT_FILE
            echo up; read x""",
        through=["unshare", "--net"], umask=0o077)
    assert sandbox.line() == "up"
    statuses = [status for status in map(status_of, tree_of(sandbox.pid)) if status]
    assert {"nsbox", "init", "broker", "nsbox-bridge", "nsbox-tls"} <= {
        status["Name"][0] for status in statuses}
    for status in statuses:
        assert status["Uid"] == status["Gid"] == ["4300"] * 4, status
        # The broker has one capability, in the sandbox's user namespace.
        assert int(status["CapPrm"][0], 16) == 0 or status["Name"] == ["broker"], status
    owners = [(world.top / name).stat().st_uid for name in ("var", "var/state", "var/state/made")]
    assert owners == [0, 4300, 4300]


@as_root
def test_root_creates_no_directory_behind_the_users_symlink(world):
    world.mkdir("shared").chmod(0o777)
    for name in "shared/link", "link":
        world.symlink(name, world.outside)
    world.run("--user=4300", "--allow-write=shared/link/new/", "true").refused("cannot create")
    assert not (world.outside / "new").exists()
    world.run("--user=4300", "--allow-write=link/new/", "true").ok()
    assert (world.outside / "new").stat().st_uid == 4300


@as_root
def test_a_service_that_made_its_directory_unsearchable_starts_again(world):
    flags = "--user=4300", f"--allow-write={world.top}/state/", f"--chdir={world.top}/state"
    world.sh("mkdir a; echo old >a/.bashrc; chmod 0 a", *flags, "--unprotect=.bashrc").ok()
    world.sh("chmod 700 a; cat a/.bashrc; echo new >a/.bashrc", *flags).fails("Read-only")


@as_root
def test_unknown_users_and_groups(world, accounts):
    world.run("--user=ww", "true", through=accounts).refused("/etc/passwd has no user ww")
    world.run("--user=www:ww", "true", through=accounts).refused("/etc/group has no group ww")
    world.run("--user=4294967295", "true", through=accounts).refused("has no user")


@pytest.mark.only_as("user")
def test_only_root_names_a_user(world):
    world.run(f"--user={world.uid}", "true").refused("only root")


@pytest.mark.only_as("user")
@pytest.mark.parametrize("flag", [
    "--user=a b", "--user=a:", "--user=:a", "--total-memory=64", "--total-processes=0",
    "--total-cpu=10s", "--total-cpu=0.1%", "--tmpfs-size=50%"])
def test_wrong_values(world, flag):
    world.run(flag, "true").refused(flag.split("=")[0])


def test_socket_activation(world):
    def activated(*flags):
        start = f'exec 3<&{listener.fileno()}; LISTEN_FDS=1 LISTEN_PID=$$ exec "$@"'
        return world.sh('echo ${LISTEN_FDS-none} $((${LISTEN_PID-0} == $$))', *flags,
                        through=["bash", "-c", start, "-"], pass_fds=[listener.fileno()])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert activated("--keep-fds=3", "--keep-env=PATH").ok() == "1 1\n"
        result = activated()
    assert result.out == "1 0\n" and "keep_fds lacks 3" in result.err
    assert world.sh("echo ${LISTEN_PID-none}", env={"LISTEN_PID": "2"}).ok() == "none\n"


@pytest.mark.parametrize("directory", ["/dev/shm", "$TMPDIR", "scratch"])
def test_tmpfs_size(world, directory):
    world.mkdir("scratch")
    script = f"""cd {directory}; head -c 500K /dev/zero >a
                 head -c 1M /dev/zero >b 2>&- || echo full
                 seq 2000 | xargs touch 2>&- || echo too many"""
    assert world.sh(script, "--tmpfs=scratch").ok() == ""
    assert world.sh(script, "--tmpfs=scratch", "--tmpfs-size=1M").ok() == "full\ntoo many\n"


def test_a_daemon_that_goes_into_the_background(world):
    result = world.run("setsid", "--fork", "sleep", "100")
    assert result.code == 0 and len(result.err.splitlines()) == 1
    assert "left 1 process running" in result.err and "foreground" in result.err
    world.sh("sleep 0 & wait").ok()


@pytest.fixture
def own_log(world):
    """A `through` in which /dev/log leads to the socket that `listen` makes."""
    dev = world.mkdir(world.top / "dev")
    return world.mounting(f"""mount -t tmpfs -o mode=755 t {dev}; cd {dev}; touch null
        mount --bind /dev/null null; ln -s {world.outside}/log log; mount --rbind {dev} /dev
        cd {world.project}""")


def listen(world, name="log"):
    (world.outside / name).unlink(missing_ok=True)
    server = world.cleanups.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    server.bind(str(world.outside / name))
    server.settimeout(PATIENCE)
    (world.outside / name).chmod(0o666)
    return server


@pytest.mark.parametrize("flag", ["--mode=none", "--allow-write=.", "--unix-sockets=auto",
                                  "--unix-sockets=all", "--violations"])
def test_syslog(world, own_log, flag):
    log = listen(world)
    assert world.sh("logger unheard", flag, through=own_log).code == 0
    world.sh("test -S /dev/log; logger -t tool first", "--syslog", flag, through=own_log).ok()
    world.python("import syslog; syslog.syslog('second')", "--syslog", flag, through=own_log).ok()
    assert log.recv(100).endswith(b"tool: first") and log.recv(100).endswith(b": second")


def test_syslog_opens_no_other_socket(world, own_log):
    log, other = listen(world), listen(world, "other")
    assert world.python(f"""
        from socket import *
        def attempt(action):
            try:
                action()
                print("done")
            except OSError:
                print("failed")
        other = "{world.outside}/other"
        attempt(lambda: socket(AF_UNIX, SOCK_STREAM))
        attempt(lambda: socketpair(AF_UNIX, SOCK_DGRAM))
        client = socket(AF_UNIX, SOCK_DGRAM)
        attempt(lambda: client.connect(other))
        attempt(lambda: client.sendto(b"unconnected", other))
        client.connect("/dev/log")
        attempt(lambda: client.connect(other))
        attempt(lambda: client.sendto(b"connected", other))
    """, "--syslog", through=own_log).ok() == "failed\n" * 5 + "done\n"
    assert log.recv(100) == b"connected"
    other.setblocking(False)
    pytest.raises(BlockingIOError, other.recv, 100)


def test_syslog_waits_for_a_slow_daemon_and_finds_a_new_one(world, own_log):
    log = listen(world)
    sandbox = world.start("--syslog", PYTHON, "-ISuc", """if True:
        import syslog
        for i in range(3000): syslog.syslog(str(i))
        while True: syslog.syslog(input())""", through=own_log)
    assert [int(log.recv(100).split()[-1]) for _ in range(3000)] == list(range(3000))
    log.close()
    sandbox.tell("lost")
    assert "syslog: messages are lost" in read_line(sandbox.stderr.fileno())
    log = listen(world)
    sandbox.tell("again")
    assert log.recv(100).endswith(b"again")

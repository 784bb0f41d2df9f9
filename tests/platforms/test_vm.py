"""What takes a kernel of one's own: an older one, with its sysctls and file systems."""

import base64
import errno
import os
import platform
import subprocess

import pytest
from guest import AS_USER, with_sysctl

HIDES = "echo s >secret; nsbox --deny-read secret -c 'cat secret 2>&- || echo hidden'"
NAMESPACES = "user", "mnt", "pid", "net", "ipc", "uts"


def assert_refused(shell, *phrases):
    shell.run("nsbox --namespaces yes true").refused(*phrases)
    report = shell.run("nsbox --doctor").out
    assert all(phrase in report for phrase in phrases), report


def errnos(shell, command):
    return {name: int(code) for name, code in map(str.split, shell.output(command).splitlines())}


def test_this_is_an_old_kernel_on_an_initramfs_without_ipv6(vm):
    assert vm.output("uname -r").startswith("6.1.")
    assert vm.output("ls /sys/class/net") == "lo\n"
    vm.run("ls /proc/net/if_inet6").fails("No such file")
    vm.run("unshare -m sh -c 'mount -t tmpfs t /mnt; pivot_root /mnt /mnt'").fails("Invalid arg")


@pytest.mark.parametrize("through", ["", AS_USER], ids=["root", "user"])
def test_the_filters(vm, through):
    outside, inside = (errnos(vm.under(through), c) for c in ("probe", "nsbox probe"))
    assert not {errno.EPERM, errno.ENOSYS} & set(outside.values())
    assert inside == dict.fromkeys(outside, errno.EPERM) | {"inet": 0, "clone3": errno.ENOSYS}


def test_private_unix_sockets_need_a_newer_landlock(vm):
    vm.run("nsbox --unix-sockets private true").refused("Landlock")
    assert errnos(vm, "nsbox --unix-sockets auto probe")["unix"] == errno.EPERM
    assert errnos(vm, "nsbox --unix-sockets all probe")["unix"] == 0


def test_landlock_keeps_standard_input_from_being_reopened(vm):
    script = "echo old >f; nsbox {} -c 'echo new >/proc/self/fd/0' <f 2>/dev/null || :; cat f"
    assert vm.output(script.format("")) == "old\n"
    assert vm.output(script.format("--allow-write .")) == "new\n"


def test_a_program_that_ignores_the_proxy(vm):
    assert vm.under("unshare -m read-only-root").output("""
        mount -o remount,rw /; mkdir /etc; echo 127.0.0.1 site.test >/etc/hosts
        nsbox --allowed-domains site.test:8000 --allowed-domains 127.0.0.1:8000 \\
            wget -Y off -qO- http://site.test:8000
    """) == "served\n"


@pytest.mark.parametrize("kind", NAMESPACES)
def test_a_namespace_limit_of_zero(vm, kind):
    name = f"user.max_{kind}_namespaces"
    assert_refused(vm.under(with_sysctl(name, 0)).under(AS_USER), f"{name} is 0")


def test_the_cause_is_named_though_init_fails_before_it_has_its_ids(vm):
    """This kernel gives root the uid_map of a process that has exited."""
    shell = vm.under(with_sysctl("user.max_net_namespaces", 0)).under(AS_USER)
    assert shell.output("""for turn in $(seq 50); do
        taskset 1 nsbox --namespaces yes true 2>&1 || :; done | grep -c 'net_namespaces is 0'
    """) == "50\n"


def test_a_namespace_limit_that_is_used_up(vm):
    shell = vm.under(with_sysctl("user.max_uts_namespaces", 1)).under(f"{AS_USER} unshare -Uru")
    assert_refused(shell, "limit is used up")


def test_debians_switch_for_unprivileged_users(vm):
    shell = vm.under(with_sysctl("kernel.unprivileged_userns_clone", 0))
    assert_refused(shell.under(AS_USER), "sysctl -w kernel.unprivileged_userns_clone=1")
    assert shell.output(HIDES) == "hidden\n"


def test_mounts_do_not_spread_without_a_user_namespace(vm):
    shell = vm.under(with_sysctl("user.max_user_namespaces", 0)).under("unshare -m")
    assert shell.output("""
        mount --make-rshared /; mkfifo up go; exec 4<>up 5<>go; cat /proc/self/mountinfo >before
        nsbox --allow-write . --deny-read before -c 'echo; read go' >&4 <&5 &
        read -t 20 up <&4; diff before /proc/self/mountinfo || :; echo >&5; wait $!
    """) == ""


@pytest.mark.parametrize("jail", ["", "mount -t tmpfs t jail"], ids=["directory", "mount-point"])
def test_a_chroot(vm, jail):
    shell = vm.under(f"""sh -ec '
        top=$(mktemp -dp /work); cd $top; mkdir jail; {jail or ":"}; chmod 755 jail
        for f in bin dev proc work; do mkdir jail/$f; mount -o bind /$f jail/$f; done
        trap "umount jail/*; umount jail 2>&- || :" EXIT; chroot jail "$@"' sh""")
    assert_refused(shell.under(AS_USER), "this is a chroot")
    assert shell.output(HIDES) == "hidden\n"


def test_no_proc(vm):
    shell = vm.under("""unshare -m sh -c 'umount -l /proc; "$@"' sh""")
    assert_refused(shell.under(AS_USER), "/proc is not mounted")


def test_an_imitation_of_a_kernel_without_network_namespaces(vm):
    """Such a kernel answers EINVAL, as this one does after `unshare -p`, and lacks the symlink."""
    shell = vm.under("""unshare -m sh -ec '
        for kind in user mnt pid ipc uts; do touch /work/$kind; done
        mount -o bind /work /proc/$$/ns; exec unshare -p "$@"' sh""")
    shell.run("exec nsbox true").refused("CONFIG_NET_NS is not set")


def under_apparmor(vm, name, rules):
    """A command that runs its arguments as a user, in a lax profile with these rules added."""
    build = os.environ["NSBOX_VM"]
    if build.endswith("arm64") != (platform.machine() == "aarch64"):
        pytest.skip("the guest's apparmor_parser does not run on this machine")
    rules += " file, network, signal, unix,"
    compiled = subprocess.run(
        [f"{build}/debian/sbin/apparmor_parser", "--stdout", "--quiet", "--skip-cache",
         "--config-file=/dev/null", f"--features-file={build}/debian/etc/apparmor.d/abi/3.0"],
        input=f"profile {name} flags=(attach_disconnected) {{ {rules} }}".encode(),
        stdout=subprocess.PIPE, check=True).stdout
    vm.output(f"""
        echo {base64.b64encode(compiled).decode()} | base64 -d >profile
        mkdir fs; mount -t securityfs s fs; dd bs=1M status=none <profile >fs/apparmor/.replace
    """)
    enter = f"""sh -c 'echo -n "exec {name}" >/proc/self/attr/exec; exec "$@"' sh"""
    return f"{AS_USER} {enter}"


def test_a_confining_apparmor_profile(vm):
    shell = vm.under(under_apparmor(vm, "confining", ""))
    assert_refused(shell, "an AppArmor profile confines", "apparmor=unconfined")


@pytest.mark.parametrize("rules", ["", "capability sys_admin,"], ids=["at-clone", "at-loopback"])
def test_an_imitation_of_ubuntus_apparmor_rule(vm, rules):
    """Ubuntu's kernel moves a process into a profile with no capability. Its sysctl is faked."""
    fake = ("mount -t tmpfs t /proc/sys/kernel;"
            " echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    shell = vm.under(f"""unshare -m sh -c '{fake}; "$@"' sh""")
    shell = shell.under(under_apparmor(vm, "unprivileged_userns", f"mount, {rules}"))
    assert_refused(shell, "apparmor_restrict_unprivileged_userns is 1", "apparmor_parser")


@pytest.fixture(scope="module")
def fat(vm):
    vm.output("""
        for name in loop fat vfat nls_cp437 nls_ascii; do insmod /modules/$name.ko; done
        truncate -s 2M disk; mkdosfs disk >/dev/null
        mkdir /work/fat; mount -t vfat -o loop,umask=0 disk /work/fat
    """)


def test_a_file_system_that_holds_no_placeholder(vm, fat):
    vm.run("cd /work/fat; nsbox --broker no --allow-write . touch ran").refused(
        "/work/fat/", "unprotect")
    assert vm.output("ls -A /work/fat") == ""
    assert vm.output("""
        cd /work/fat; nsbox --broker no --allow-write . --unprotect /work/fat touch ran; ls -A
    """) == "ran\n"


def test_no_spelling_on_fat_gets_past_the_broker(vm, fat):
    assert vm.output("""
        mkdir -p /work/fat/project/sub; cd /work/fat/project; trap 'rm -r ../project' EXIT
        for name in .env .env.swp open; do echo $name >$name; done
        nsbox --allow-write . --deny-write '*.sql' --deny-write absent --deny-read .env -c '
            for name in .BASHRC .bashrc. BASHRC~1 new.SQL new.sql. ABSENT ABSENT.TMP Free; do
                touch $name && echo $name
            done
            cat .ENV ENV~1 .ENV.SWP .env.swp. OPEN' 2>/dev/null || true
    """).split() == ["Free", "open"]


def test_allowing_writes_on_a_read_only_file_system(vm):
    shell = vm.under("unshare -m read-only-root")
    shell.run("nsbox --allow-write / -c 'touch /work/fine && touch /x'").fails("/x", "Read-only")

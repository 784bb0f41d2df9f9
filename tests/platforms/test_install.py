"""nsbox built and installed outside the checkout. What is tested is the last commit."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from world import CHECKOUT, remove_tree

MAIN_JOB = """
    mkdir project; cd project; echo secret >key
    printf '[filesystem]\\nallow_write = .\\ndeny_read = key\\n' >../policy.ini
    nsbox --conf ../policy.ini -c 'exec 2>&-; touch made ../outside .bashrc; cat key
        curl -s -o /dev/null -w "%{http_code}\\n" http://site.test'
    ls -A . ..
"""
MAIN_JOB_SAYS = "403\n.:\nkey\nmade\n\n..:\npolicy.ini\nproject\n"


def shell(directory, script, path="/usr/bin:/bin:/usr/sbin:/sbin"):
    """Run with a new user's environment, so with none of this make's variables."""
    environment = {"PATH": path, "HOME": str(directory), "MAKEFLAGS": f"-sj{os.cpu_count()}"}
    return subprocess.run(["sh", "-ec", script], cwd=directory, env=environment, text=True,
                          check=True, stdout=subprocess.PIPE).stdout


def assert_runs_the_main_job(programs, directory):
    (directory / "job").mkdir()
    assert shell(directory / "job", MAIN_JOB, f"{programs}:/usr/bin:/bin") == MAIN_JOB_SAYS


def files_under(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir()}


@pytest.fixture(scope="module")
def top():
    directory = Path(tempfile.mkdtemp(prefix="nsbox-install-"))
    yield directory
    remove_tree(directory)


@pytest.fixture(scope="module")
def clone(top):
    shell(top, f"git config --global safe.directory '*'; git clone -q 'file://{CHECKOUT}' clone")
    shell(top / "clone", "make >../build.log 2>&1 || { cat ../build.log >&2; false; }")
    shell(top / "clone", "make dist deb")
    return top / "clone"


@pytest.fixture(scope="module")
def unpacked(top, clone):
    shell(top, "mkdir 'an archive'; tar -xf clone/build/nsbox-*.tar.gz -C 'an archive' --strip 1")
    shell(top / "an archive", "umask 077; make deb")
    return top / "an archive"


@pytest.fixture(params=["clone", "unpacked"])
def source(request):
    return request.getfixturevalue(request.param)


def test_the_build_prints_no_warning(top, clone):
    assert (top / "build.log").read_text() == ""


def test_install_and_uninstall(source, tmp_path):
    prefix = tmp_path / "prefix"
    shell(source, f"make install PREFIX={prefix}")
    assert sorted(os.listdir(prefix / "bin")) == ["nsbox", "nsbox-tls"]
    assert {"share/man/man1/nsbox.1", "share/man/man5/nsbox.ini.5"} <= files_under(prefix)
    assert_runs_the_main_job(prefix / "bin", tmp_path)
    shell(source, f"make uninstall PREFIX={prefix}")
    assert files_under(prefix) == set()


def test_a_prefix_in_the_home_directory_and_a_stripped_program(clone, tmp_path):
    shell(clone, f"HOME={tmp_path} make install-strip 'PREFIX=~/.local'")
    assert ".symtab" not in shell(tmp_path, "readelf --sections .local/bin/nsbox")


def test_the_debian_package(clone, tmp_path):
    dpkg = f"dpkg --root={tmp_path}/root --log=/dev/null --force-not-root"
    shell(tmp_path, f"mkdir -p root/var/lib/dpkg; {dpkg} --install {clone}/build/nsbox_*.deb")
    assert sorted(os.listdir(tmp_path / "root/usr/bin")) == ["nsbox", "nsbox-tls"]
    assert_runs_the_main_job(tmp_path / "root/usr/bin", tmp_path)
    shell(tmp_path, f"{dpkg} --purge nsbox")
    assert not (tmp_path / "root/usr").exists()


def test_two_builds_are_identical(clone, unpacked):
    sums = "cd build; sha256sum nsbox *.deb"
    assert shell(clone, sums) == shell(unpacked, sums)


def test_staging_keeps_the_final_path_in_the_apparmor_profile(clone, tmp_path):
    shell(clone, f"make install-apparmor DESTDIR={tmp_path} PREFIX=/opt/n")
    assert 'profile nsbox "/opt/n/bin/nsbox"' in (tmp_path / "etc/apparmor.d/nsbox").read_text()
    shell(clone, f"make uninstall DESTDIR={tmp_path} PREFIX=/opt/n")
    assert files_under(tmp_path) == set()


def test_the_compatibility_links(clone, tmp_path):
    shell(tmp_path, "mkdir bin; ln -s nsbox bin/bwrap")  # An earlier version made this link.
    for _ in "first", "again":
        shell(clone, f"make install-compat PREFIX={tmp_path}")
    assert shell(tmp_path, "bin/bwrap --ro-bind / / echo inside") == "inside\n"
    assert os.readlink(tmp_path / "bin/socat") == "nsbox"
    shell(tmp_path, "cp bin/bwrap renamed")
    for path in '"$(realpath bin/bwrap)"', "./renamed", "3<bin/bwrap /proc/self/fd/3":
        assert shell(tmp_path, f"{path} --version") == "bubblewrap 0.12.0\n"
    again = "bin/bwrap --dev-bind / / /proc/self/exe --version"
    assert shell(tmp_path, again) == "bubblewrap 0.12.0\n"
    shell(tmp_path, "rm renamed")
    shell(clone, f"make uninstall PREFIX={tmp_path}")
    assert files_under(tmp_path) == set()


def test_a_real_bwrap_is_neither_replaced_nor_removed(clone, tmp_path):
    shell(tmp_path, "mkdir bin; echo real >bin/bwrap")
    with pytest.raises(subprocess.CalledProcessError):
        shell(clone, f"make install-compat PREFIX={tmp_path}")
    shell(clone, f"make uninstall PREFIX={tmp_path}")
    assert (tmp_path / "bin/bwrap").read_text() == "real\n"


@pytest.mark.parametrize("change", ["", "CC=clang", "CFLAGS=-Os", "CPPFLAGS=-DX", "LDFLAGS=-s"])
def test_only_a_changed_setting_rebuilds(clone, change):
    assert ("base/fd.c" in shell(clone, f"make --dry-run {change}")) == bool(change)


def test_a_dynamically_linked_build(clone, tmp_path):
    shell(clone, f"make BUILD={tmp_path}/build LINKAGE=-pie CFLAGS=-Og")
    assert "libcap.so" in shell(tmp_path, "readelf --dynamic build/nsbox")
    assert_runs_the_main_job(tmp_path / "build", tmp_path)


def test_the_musl_build_is_static_hardened_and_small(clone, tmp_path):
    shell(clone, f"make BUILD={tmp_path}/build CC=musl-gcc WERROR=-Werror")
    headers = shell(tmp_path, "strip build/nsbox; readelf --program-headers build/nsbox")
    assert "LOAD" in headers and "INTERP" not in headers
    assert (tmp_path / "build/nsbox").stat().st_size <= 768 * 1024
    assert "DYN (" in headers
    # The kernel's map of the running program shows that RELRO is applied, not only declared.
    maps = shell(tmp_path, "build/nsbox --bwrap --dev-bind / / sh -c 'cat /proc/$PPID/maps'")
    modes = [line.split()[1] for line in maps.splitlines() if line.endswith("/nsbox")]
    assert modes[-2:] == ["r--p", "rw-p"] and modes[-3] != "r-xp"
    assert_runs_the_main_job(tmp_path / "build", tmp_path)

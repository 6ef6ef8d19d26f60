"""What the filter and the broker do with calls that the conformance suite doesn't make."""

import os
import platform
import socket
import ssl
import struct
import subprocess
import threading

import msgspec
import pytest

from cellhost.sandbox.forked import ForkServer, landlock_abi
from cellhost.worker.linux import filters, kernel, landlock, seccomp, warm_up
from cellhost.worker.linux.private_folders import PLACES
from support.confine import REFUSED, RUNNER, pids, run


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("raw('unshare', 0x10000000)", "EPERM"),
        ("raw('clone3', None, None)", "ENOSYS"),
        ("raw('io_uring_setup', 1, None)", "ENOSYS"),
        ("raw('ptrace', 0, 0, None, None)", "EPERM"),
        ("raw('shmget', 0, None, 0)", "EPERM"),
        ("raw('keyctl', -1)", "EPERM"),
        ("raw('seccomp', 1, 8, None)", "EPERM"),
        ("error_of(os.open, 'setuid', os.O_CREAT | os.O_WRONLY, 0o4755)", "EPERM"),
        ("error_of(os.mknod, 'device', 0o20600, os.makedev(1, 3))", "EACCES"),
        ("error_of(__import__('fcntl').ioctl, os.open('.', 0), 0x40086602, bytes(8))", "ENOTTY"),
        ("error_of(__import__('socket').socket, 16, 3)", "EACCES"),
        ("error_of(__import__('mmap').mmap, -1, 4096, flags=0x102)", "EPERM"),
        ("error_of(__import__('mmap').mmap, -1, 3 << 30)", "ENOMEM"),
        ("error_of(os.chmod, 'missing', 0o600)", "ENOENT"),
        ("error_of(os.chmod, 999, 0o600)", "EBADF"),
        ("raw('fchmodat', -100, ctypes.c_long(-8), 0)", "EFAULT"),
        ("raw('fchmodat', -100, b'x' * 5000, 0)", "ENAMETOOLONG"),
        ("error_of(os.chown, '.', os.getuid() + 1, -1)", "EPERM" if os.geteuid() else None),
        ("error_of(os.setxattr, '.', 'security.capability', b'')", "EPERM"),
        ("raw('prctl', 4, None, None, None, None) or error_of(os.chmod, '.', 0o755)", None),
        ("error_of(os.sched_setaffinity, os.getpid(), os.sched_getaffinity(0))", None),
    ],
)
def test_a_call_gives(host, code, error):
    assert run(host, f"value = {code}") == error


def test_a_worker_holds_no_descriptor_but_its_own(home):
    home.cell("runner", RUNNER)
    host = home.host()
    links = [os.readlink(entry.path) for entry in os.scandir(f"/proc/{pids(host)[0]}/fd")]
    links = [link for link in links if not link.startswith("/proc/") and link not in PLACES]  # These only name a file.
    assert sorted(link.partition(":")[0] for link in links) == ["/dev/null", "pipe", "pipe", "socket"]


def test_a_worker_and_its_children_have_no_privilege_beyond_file_modes(host):
    own = pids(host, "value = [os.getpid(), subprocess.Popen(['sleep', '5']).pid]")
    for pid in own:
        with open(f"/proc/{pid}/status") as status:
            fields = dict(line.split(":", 1) for line in status)
        assert int(fields["CapPrm"], 16) & ~0b1010 == 0
        assert int(fields["NoNewPrivs"]) == 1
    os.kill(own[1], 9)


def test_metadata_calls_work_in_all_their_forms(host):
    code = """
    os.makedirs("d"); open("d/f", "w").close(); os.symlink("f", "d/link")
    folder = os.open("d", os.O_RDONLY)
    os.chmod("f", 0o6750, dir_fd=folder)
    os.utime("d/link", ns=(1, 1_000_000_002))
    os.utime("d/link", (3, 4), follow_symlinks=False)
    os.lchown("d/link", os.getuid(), -1)
    value = [os.stat("d/f").st_mode & 0o7777, os.stat("d/f").st_mtime_ns, os.lstat("d/link").st_mtime]
    assert ctypes.CDLL(None).fchmodat(folder, b"f", 0o600, 0x100) == 0
    value.append(os.stat("d/f").st_mode & 0o777)
    import tempfile
    with tempfile.TemporaryFile() as unnamed:
        os.chmod(unnamed.fileno(), 0o640)
    if error_of(os.setxattr, "d/f", "user.note", b"kept") != "ENOTSUP":
        assert os.getxattr("d/f", "user.note") == b"kept"
        os.removexattr("d/f", "user.note")
        assert "user.note" not in os.listxattr("d/f")
    """
    assert run(host, code) == [0o750, 1_000_000_002, 4, 0o600]


def test_another_users_archive_unpacks_and_no_file_is_given_away(host):
    script = "echo >given; tar cf given.tar --owner 4321 --group 4321 given; rm given; tar xf given.tar"
    assert run(host, f"value = subprocess.call({script!r}, shell=True)") == 0
    assert (host.home / "workspace/given").stat().st_uid == os.geteuid()


def test_swapping_a_link_during_chmod_never_reaches_outside(host):
    outside = host.home / "components/runner.py"  # It can see this file, but not change it.
    outside.chmod(0o600)
    code = f"""
    import threading
    open("mine", "w").close(); os.symlink("mine", "swapped")
    seen, done = set(), threading.Event()
    def swap():
        while not done.is_set():
            for target in ({str(outside)!r}, "mine"):
                os.symlink(target, "next"); os.rename("next", "swapped")
    thread = threading.Thread(target=swap); thread.start()
    for attempt in range(100_000):
        seen.add(error_of(os.chmod, "swapped", 0o777))
        if attempt > 300 and seen >= {{None, "EACCES"}}:
            break
    done.set(); thread.join()
    value = seen >= {{None, "EACCES"}}
    """
    assert run(host, code)
    assert outside.stat().st_mode & 0o777 == 0o600


def test_a_folder_whose_name_begins_like_the_workspace_is_outside(host):
    (neighbour := host.home / "workspace2").mkdir()
    assert run(host, f"value = error_of(os.chmod, {str(neighbour)!r}, 0o777)") in REFUSED


def test_a_shell_can_fork_while_its_children_end(host):
    script = "for i in $(seq 60); do true | true | true | true | true; done"
    assert run(host, f"value = subprocess.run({script!r}, shell=True, capture_output=True, text=True).stderr") == ""


@pytest.mark.parametrize(
    "code",
    [
        "import numpy; value = int(numpy.ones(42) @ numpy.eye(42) @ numpy.ones(42))",
        "import multiprocessing as m\nwith m.get_context('spawn').Pool(1) as pool: value = pool.apply(abs, [-42])",
        "script = 'import multiprocessing as m; print(m.Pool(1).apply(abs, [-42]))'\n"
        "value = int(subprocess.check_output([sys.executable, '-c', script]))",
        "from multiprocessing.shared_memory import SharedMemory as M\n"
        "one = M(create=True, size=1); one.buf[0] = 42; two = M(one.name); value = two.buf[0]; one.unlink()",
        "value = int(subprocess.check_output('echo 42 >a; cp -a a b; tar cf t b; tar xmf t; cat b', shell=True))",
        "import multiprocessing, _multiprocessing as c; value = c.SemLock(1, 42, 99, '/joblib', True)._get_value()",
    ],
    ids=["numpy", "spawn", "child-python", "shared-memory", "tools", "bare-semaphore"],
)
def test_ordinary_work(host, code):
    assert run(host, code) == 42


@pytest.mark.skipif(landlock_abi() < landlock.UNIX_ABI, reason="this kernel can't confine Unix sockets")
def test_a_cell_can_use_unix_sockets_of_its_own(host):
    assert run(host, "import multiprocessing as m\nwith m.Manager() as manager: value = manager.list([42])[0]") == 42


def test_tls_works_once_the_network_is_granted(home):
    home.cell("runner", RUNNER)
    home.settings("sandbox: {grants: {runner: {network: true}}}")
    key, certificate = home.path / "key.pem", home.write("workspace/certificate.pem", "")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -days 1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    def greet():
        with context.wrap_socket(server.accept()[0], server_side=True) as client:
            client.sendall(b"hello")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=greet, daemon=True).start()
        code = f"""
        import socket, ssl
        context = ssl.create_default_context()
        roots = len(context.get_ca_certs())
        context.load_verify_locations("certificate.pem")
        plain = socket.create_connection(("localhost", {server.getsockname()[1]}))
        value = [context.wrap_socket(plain, server_hostname="localhost").recv(5).decode(), roots]
        """
        greeting, roots = run(home.host(), code)
    assert greeting == "hello"
    if not {"SSL_CERT_FILE", "SSL_CERT_DIR"} & os.environ.keys():
        assert roots == len(ssl.create_default_context().get_ca_certs())


def test_before_scopes_no_indirect_signal_gets_out(home):
    home.cell("runner", RUNNER)
    home.cell("other", RUNNER)
    host = home.host(plugins=[ForkServer(abi=landlock.SCOPE_ABI - 1)])
    other = run(host, "value = os.getpid()", cell="other")
    code = f"""
    import fcntl
    value = [
        raw("tgkill", {other}, {other}, 0),
        raw("pidfd_send_signal", 0, 0, None, 0),
        error_of(fcntl.fcntl, os.pipe()[0], fcntl.F_SETOWN, {other}),
        error_of(os.kill, os.getpid(), 0),
    ]
    """
    assert run(host, code) == ["EPERM", "ENOSYS", "EPERM", None]


def verdict(program, architecture, number, *arguments):
    """What the kernel would make of a filter."""
    call = struct.pack("=IIQ6Q", number, architecture, 0, *arguments, *[0] * (6 - len(arguments)))
    steps, at, held = list(struct.iter_unpack("=HBBI", program)), 0, 0
    while True:
        code, if_true, if_false, operand = steps[at]
        if code == 0x06:
            return operand
        if code == 0x20:
            (held,) = struct.unpack_from("=I", call, operand)
        elif code == 0x54:
            held &= operand
        else:
            at += if_true if {0x15: held == operand, 0x25: held > operand}[code] else if_false
        at += 1


def test_other_architectures_and_newer_calls_are_refused():
    program, own = filters.worker_filter(landlock_abi()), kernel.ARCHITECTURES[platform.machine()]
    missing = seccomp.fail(38)
    assert verdict(program, own, 0) == seccomp.ALLOW
    assert verdict(program, 0x40000003, 0) == missing  # i386
    assert verdict(program, own, 0x40000000) == missing  # x32
    assert verdict(program, own, 463) == missing  # setxattrat


def test_the_high_half_of_an_int_argument_hides_nothing():
    own = kernel.ARCHITECTURES[platform.machine()]
    typing = 0xFFFF_0000_0000 | 0x5412
    assert verdict(filters.syscall_filter(), own, kernel.NUMBERS["ioctl"], 0, typing) == seccomp.fail(1)


def test_the_warm_up_cell_loads(monkeypatch):
    sent = []
    monkeypatch.setattr(warm_up, "to_json", lambda value: sent.append(value) or msgspec.json.encode(value))
    warm_up.warm_up(warm_up.VARIED)
    (cell,) = sent[-1].cells
    assert (len(cell.commands[0].parameters), cell.warnings) == (5, ())


def test_warming_up_leaves_no_audit_hook_in_a_worker(host):
    code = """
    import gc
    from cellhost.worker.refusals import Refusals
    gc.unfreeze(); open(os.devnull).close()
    value = sum(isinstance(item, Refusals) and bool(item._recent) for item in gc.get_objects())
    """
    assert run(host, code) == 1


def test_every_call_in_the_filter_has_a_number(monkeypatch):
    monkeypatch.setattr(filters, "assemble", set)
    assert filters.worker_filter(1) | filters.server_filter(1) <= kernel.numbers("x86_64").keys()
    for machine in kernel.ARCHITECTURES:
        assert len(set(kernel.numbers(machine).values())) == len(kernel.numbers(machine))

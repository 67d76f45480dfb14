"""mounted.py MOUNT HOST: uses the mount as programs do. HOST is the folder that it shows.

This runs as root and the server does not, so each refusal here is the host's.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import shutil
import socket
import subprocess
import sys
import time
import unittest
from pathlib import Path

MOUNT, HOST = map(Path, sys.argv[1:])


def renameat2(old, new, flags):
    if ctypes.CDLL(None, use_errno=True).renameat2(-100, old.encode(), -100, new.encode(), flags):
        raise OSError(ctypes.get_errno(), "renameat2")


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Mounted(unittest.TestCase):
    def setUp(self):
        name = Path("work", self.id())
        os.umask(0o022)
        os.mkdir(MOUNT / name)
        os.chdir(MOUNT / name)
        self.host = HOST / name

    def fails(self, number, call, *args):
        with self.assertRaises(OSError) as caught:
            call(*args)
        self.assertEqual(errno.errorcode[caught.exception.errno], errno.errorcode[number])

    def test_writes_reach_the_host_at_once(self):
        data = os.urandom(3 << 20)
        with open("f", "wb", buffering=0) as f:
            f.write(data)
            self.assertEqual((self.host / "f").read_bytes(), data)
        self.assertEqual((self.host / "f").stat().st_mode, 0o100644)
        self.assertEqual(Path("f").read_bytes(), data)
        Path("f").write_text("short")
        self.assertEqual((self.host / "f").read_text(), "short")

    def test_the_host_closes_with_the_guest(self):
        def held():
            return any(os.path.realpath(fd) == str(self.host / "f") for fd in Path(f"/proc/{os.getppid()}/fd").iterdir())

        with open("f", "w"):
            self.assertTrue(held())
        eventually(lambda: not held())

    def test_the_hosts_changes_show(self):
        self.assertFalse(os.path.exists("f"))
        for text in "one", "longer", "second", "x":
            (self.host / "f").write_text(text)
            fd = os.open("f", os.O_RDONLY)  # with no fstat, which might fetch the size
            self.assertEqual(os.read(fd, 99).decode(), text)
            os.close(fd)
        (self.host / "g").write_text("replaced")
        (self.host / "g").rename(self.host / "f")
        self.assertEqual(Path("f").read_text(), "replaced")
        self.assertEqual(os.listdir(), ["f"])
        (self.host / "f").unlink()
        self.fails(errno.ENOENT, open, "f")
        for target in "a", "b":
            (self.host / "link").unlink(missing_ok=True)
            (self.host / "link").symlink_to(target)
            eventually(lambda: os.readlink("link") == target)

    def test_append_keeps_the_hosts_lines(self):
        with open("log", "ab", buffering=0) as guest, open(self.host / "log", "ab", buffering=0) as host:
            for f, text in (guest, b"1"), (host, b"2"), (guest, b"3"):
                f.write(text)
        self.assertEqual(Path("log").read_text(), "123")

    def test_execute(self):
        shutil.copy("/bin/echo", "echo")
        self.assertEqual(subprocess.check_output(["./echo", "hi"]), b"hi\n")
        os.chmod("echo", 0o655)  # others may, but not its owner
        self.fails(errno.EACCES, subprocess.run, ["./echo"])

    def test_shared_mapping(self):
        # As sem_open does: map, link, and unlink the first name.
        with open("temporary", "a+b") as first:
            first.truncate(4096)
            one = mmap.mmap(first.fileno(), 4096)
        os.link("temporary", "f")
        os.unlink("temporary")
        with one, open("f", "rb") as second, mmap.mmap(second.fileno(), 4096, prot=mmap.PROT_READ) as other:
            one[:2] = b"hi"
            self.assertEqual(other[:2], b"hi")
        self.assertEqual((self.host / "f").read_bytes(), b"hi".ljust(4096, b"\0"))

    def test_locks(self):
        with open("f", "w") as one, open("f") as other:
            fcntl.flock(one, fcntl.LOCK_EX)
            self.fails(errno.EAGAIN, fcntl.flock, other, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def test_fifo_and_socket(self):
        os.mkfifo("fifo")
        with open("fifo", "r+b", buffering=0) as fifo:
            os.unlink("fifo")
            fifo.write(b"hi")
            self.assertEqual((fifo.read(2), os.fstat(fifo.fileno()).st_nlink), (b"hi", 0))
        with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
            server.bind("temporary")
            server.listen()
            os.rename("temporary", "socket")
            client.connect("socket")
            self.assertTrue((self.host / "socket").is_socket())

    def test_renames(self):
        os.makedirs("a/b")
        Path("a/b/f").write_text("deep")
        Path("g").write_text("top")
        self.fails(errno.EEXIST, renameat2, "g", "a/b/f", 1)
        os.chdir("a/b")
        renameat2("../../a", "../../g", 2)
        self.assertEqual((Path("f").read_text(), Path("../../a").read_text()), ("deep", "top"))
        self.assertEqual((self.host / "g/b/f").read_text(), "deep")

    def test_hard_links(self):
        Path("f").write_text("one")
        os.link(self.host / "f", self.host / "g")
        os.link("f", "h")
        self.assertEqual({(s.st_ino, s.st_nlink) for s in map(os.stat, "fgh")}, {(os.stat("f").st_ino, 3)})
        Path("g").write_text("changed")
        self.assertEqual(os.stat("f").st_size, 7)

    def test_open_after_unlink(self):
        for flags, name in (os.O_CREAT, "f"), (os.O_TMPFILE, "."):
            fd = os.open(name, flags | os.O_RDWR, 0o400)
            if name == "f":
                os.unlink(name)
            os.write(fd, b"hello")
            os.ftruncate(fd, 4)
            os.fchmod(fd, 0o600)
            os.fsync(fd)
            self.assertEqual((os.fstat(fd).st_size, Path(f"/proc/self/fd/{fd}").read_text()), (4, "hell"))
            os.close(fd)
        self.assertEqual(os.listdir(self.host), [])

    def test_times(self):
        Path("f").touch()
        os.symlink("f", "link")
        os.utime("f", ns=(1, 2))
        os.utime("link", ns=(3, 4), follow_symlinks=False)
        self.assertEqual([os.lstat(self.host / name).st_mtime_ns for name in ("f", "link")], [2, 4])

    def test_space(self):
        self.assertEqual(os.statvfs(".").f_blocks, os.statvfs(self.host).f_blocks)
        with open("f", "w+b", buffering=0) as f, open("g", "wb") as g:
            os.posix_fallocate(f.fileno(), 0, 8192)
            f.write(b"hi")
            self.assertEqual(os.copy_file_range(f.fileno(), g.fileno(), 1 << 30, 0), 8192)
            self.assertEqual(os.lseek(f.fileno(), 0, os.SEEK_DATA), 0)
        self.assertEqual((self.host / "g").read_bytes(), b"hi".ljust(8192, b"\0"))

    def test_big_folder(self):
        names = {f"{i}".ljust(i % 250, "x") for i in range(2000)}
        for name in names:
            (self.host / name).touch()
        self.assertEqual(sorted(os.listdir()), sorted(names))
        for entry in os.scandir():
            os.unlink(entry)
        self.assertEqual(os.listdir(self.host), [])

    def test_the_host_decides_access(self):
        for name, mode in ("private", 0o600), ("public", 0o666):
            (self.host / name).touch()
            (self.host / name).chmod(mode)
        (self.host / "closed").mkdir(0o700)
        self.assertEqual([os.access(name, os.R_OK) for name in ("private", "public")], [False, True])
        self.fails(errno.EACCES, open, "private")
        self.fails(errno.EACCES, os.chdir, "closed")
        self.fails(errno.EACCES, os.listdir, "closed")
        self.fails(errno.EPERM, os.chmod, "public", 0o600)
        self.fails(errno.EPERM, os.utime, "public", (1, 1))
        os.utime("public")

    def test_what_is_not_supported(self):
        self.fails(errno.ENOTSUP, os.setxattr, ".", "user.x", b"")
        self.fails(errno.ENOTSUP, os.listxattr, ".")
        with open("f", "w") as f:
            self.assertFalse(f.isatty())

    def test_the_top(self):
        self.assertEqual(sorted(os.listdir(MOUNT)), ["dev", "proc", "sys", "usr", "work"])
        self.assertEqual([os.listdir(MOUNT / name) for name in ("dev", "proc", "sys")], [["shm"], [], []])
        self.fails(errno.ENOENT, os.stat, MOUNT / ".jail")

    def test_only_the_unchanging_is_cached(self):
        self.assertFalse((MOUNT / "usr/new").exists())
        (HOST / "usr/new").touch()
        self.assertFalse((MOUNT / "usr/new").exists())


unittest.main(argv=sys.argv[:1])

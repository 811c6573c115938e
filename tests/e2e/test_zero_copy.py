"""The name check, against a client whose packets point to pages that it can still write."""

import contextlib
import ctypes
import mmap
import os
import socket

import pytest

from lab import addresses as at, probes
from lab.product import events, postern
from test_name_check import LISTED, OTHER, Sink, hello, looked_up, request, sink  # noqa: F401

SO_ZEROCOPY, MSG_ZEROCOPY = 60, 0x4000000


def by_sendfile(sock, file, pages):
    os.sendfile(sock.fileno(), file, 0, len(pages))


def by_vmsplice(sock, file, pages):
    reader, writer = os.pipe()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(ctypes.c_char.from_buffer(pages)), len(pages))
    os.splice(reader, sock.fileno(), ctypes.CDLL(None).vmsplice(writer, vector, 1, 0))


def by_zerocopy(sock, file, pages):
    sock.setsockopt(socket.SOL_SOCKET, SO_ZEROCOPY, 1)
    sock.send(pages, MSG_ZEROCOPY)


WAYS = (by_sendfile, by_vmsplice, by_zerocopy)


def lose_and_rewrite(way, port, shown, meant, cut=0):
    """Whether the stream gets through. What comes before `cut` arrives at the first try."""
    file = os.memfd_create("opening")
    pages = mmap.mmap(file, os.write(file, shown[cut:] + Sink.END))
    with probes.connect(at.API4, port) as sock, contextlib.suppress(ConnectionAbortedError):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.sendall(shown[:cut])
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 1)  # checked, but lost on the way
        way(sock, file, pages)
        pages[:len(meant) - cut] = meant[cut:]
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 64)
        return sock.recv(1) == b"!"
    return False


@pytest.mark.parametrize("port, policy, make", [
    (443, LISTED, hello), (80, LISTED, request), (8080, LISTED, hello),
    (8080, f"{LISTED}:8080", request)])
def test_a_rewritten_opening_never_arrives(sandbox, control, sink, witness, port, policy,  # noqa
                                           make):
    box = sandbox(policy)
    process = looked_up(box)
    for way in WAYS:
        for cut in 0, 9:
            assert not process.call(lose_and_rewrite, way, port, make(LISTED), make(OTHER), cut)
    assert not any(OTHER.encode() in packet.data for packet in witness.packets(at.API4))
    assert {event["reason"] for event in events(box.name)} == {"zero-copy"}
    for way in WAYS:
        assert control().call(lose_and_rewrite, way, port, make(LISTED), make(OTHER))
        assert OTHER.encode() in sink.streams[-1], way.__name__


def test_audit_mode_learns_an_entry_that_lets_it_pass(sandbox, sink):  # noqa: F811
    honest = (lose_and_rewrite, by_sendfile, 443, hello(LISTED), hello(LISTED))
    box = sandbox("mode=audit")
    assert looked_up(box).call(*honest)
    assert looked_up(sandbox(postern("learn", box.name).stdout)).call(*honest)


def test_a_name_beyond_the_copy_cannot_be_rewritten(sandbox, sink):  # noqa: F811
    shown, meant = (hello(name, before=9000) for name in (LISTED, OTHER))
    assert not looked_up(sandbox(LISTED)).call(lose_and_rewrite, by_sendfile, 8080, shown, meant)
    assert not any(OTHER.encode() in stream for stream in sink.streams)


def test_honest_senders_pass(sandbox, sink):  # noqa: F811
    def upload(port):
        file = os.memfd_create("body")
        size = os.write(file, bytes(200000) + Sink.END)
        with probes.connect(at.API4, port) as sock, open(file, "rb") as body:
            sock.sendall(request(LISTED))
            return sock.sendfile(body, 0) == size and sock.recv(1) == b"!"

    box = sandbox(LISTED)
    process = looked_up(box)
    assert process.call(upload, 80) and process.call(upload, 8080)
    for opening in hello(LISTED, before=2000), request(LISTED), b"\0file", b"x" * 12000:
        assert process.call(lose_and_rewrite, by_sendfile, 8080, opening, opening), opening[:9]
    assert events(box.name) == []
    unchecked = looked_up(sandbox(f"{LISTED}+unchecked"))
    assert unchecked.call(lose_and_rewrite, by_sendfile, 443, hello(LISTED), hello(LISTED))

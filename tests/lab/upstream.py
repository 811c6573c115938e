"""A DNS server that records what it is asked and answers as a test tells it to."""

import socket
import struct
from typing import Any, Callable, NamedTuple, Optional

import dns.flags
import dns.message
import dns.rdatatype
import dns.rrset

from . import addresses as at
from .servers import Server, in_thread
from .system import SLOWDOWN, Netns

CHAIN_MAX = 64


class Query(NamedTuple):
    name: str  # as it was sent, without the last dot
    type: str
    tcp: bool
    peer: tuple
    wire: bytes
    message: dns.message.Message
    send: Callable[[bytes], Any]  # replies, as often as it is called


class Upstream(Server):
    """
    Answers from `handler` if set, else from what set() gave it, else with what nsd says.

    A handler gets a Query, in a thread of its own, and returns a dns.message.Message, bytes, or
    None for silence. It may call answer() for the usual reply.
    """

    def __init__(self, netns: Netns, addresses: tuple[str, ...] = (at.UPSTREAM4, at.UPSTREAM6),
                 port: int = 53) -> None:
        super().__init__(netns)
        self.address = addresses[0]
        self.reset()
        for address in addresses:
            self.serve_udp(address, port, self._datagram)
            self.serve_tcp(address, port, self._stream)

    def reset(self) -> None:
        self.queries: list[Query] = []
        self.handler: Optional[Callable[[Query], Any]] = None
        self._records: dict[str, dict[str, dns.rrset.RRset]] = {}

    def set(self, name: str, kind: str, *values: str, ttl: int = 300) -> None:
        """Replaces the records of one name and type: set("a.lab.test", "A", "192.0.2.1")."""
        if kind == "CNAME":
            values = tuple(value.rstrip(".") + "." for value in values)
        records = dns.rrset.from_text(name + ".", ttl, "IN", kind, *values)
        self._records.setdefault(name.lower(), {})[kind] = records

    def names(self) -> list[str]:
        """Every name asked so far, once, in lower case and sorted."""
        return sorted({query.name.lower() for query in self.queries})

    def answer(self, query: Query) -> dns.message.Message:
        reply = dns.message.make_response(query.message, recursion_available=True)
        name = query.name.lower()
        for _ in range(CHAIN_MAX):
            known = self._records.get(name)
            if known is None:
                self._add_from_nsd(reply, name, query.type)
                break
            if records := known.get(query.type) or known.get("CNAME"):
                reply.answer.append(records)
            if query.type in known or "CNAME" not in known:
                break
            name = records[0].target.to_text(omit_final_dot=True).lower()
        return reply

    def _add_from_nsd(self, reply: dns.message.Message, name: str, kind: str) -> None:
        with self.bind(socket.SOCK_DGRAM, "0.0.0.0", 0) as sock:
            sock.settimeout(5 * SLOWDOWN)
            question = dns.message.make_query(name, kind, use_edns=0, payload=4096)
            sock.sendto(question.to_wire(), (at.NSD4, 53))
            found = dns.message.from_wire(sock.recv(65535))
        reply.set_rcode(found.rcode())
        reply.answer += found.answer
        reply.authority += found.authority

    def _receive(self, wire: bytes, tcp: bool, peer: tuple, send: Callable[[bytes], Any]) -> Query:
        message = dns.message.from_wire(wire)
        question = message.question[0]
        query = Query(question.name.to_text(omit_final_dot=True),
                      dns.rdatatype.to_text(question.rdtype), tcp, peer, wire, message, send)
        self.queries.append(query)
        return query

    def _respond(self, query: Query) -> None:
        reply = (self.handler or self.answer)(query)
        if isinstance(reply, dns.message.Message):
            wire = reply.to_wire(max_size=65535, want_shuffle=False)
            if not query.tcp and len(wire) > max(query.message.payload, 512):
                reply = dns.message.make_response(query.message, recursion_available=True)
                reply.flags |= dns.flags.TC
                wire = reply.to_wire()
            query.send(wire)
        elif reply is not None:
            query.send(reply)

    def _datagram(self, wire: bytes, peer: tuple, send: Callable[[bytes], Any]) -> None:
        in_thread(self._respond, self._receive(wire, False, peer, send))

    def _stream(self, connection: socket.socket) -> None:
        def send(wire: bytes) -> None:
            connection.sendall(struct.pack("!H", len(wire)) + wire)

        while len(length := connection.recv(2, socket.MSG_WAITALL)) == 2:
            wire = connection.recv(int.from_bytes(length, "big"), socket.MSG_WAITALL)
            self._respond(self._receive(wire, True, connection.getpeername(), send))

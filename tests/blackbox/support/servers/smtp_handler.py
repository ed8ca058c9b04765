"""An aiosmtpd handler that stores each message, and fails as the recipient's name selects."""

import asyncio
import base64
import json
import time
from pathlib import Path

RECIPIENT_REPLIES = {
    "refused": "550 5.1.1 no such user at relay.internal",
    "deferred": "451 4.2.0 mailbox busy at relay.internal",
}
CONTENT_REPLIES = {"spam": "554 5.7.1 looks like spam", "full": "452 4.3.1 out of space"}


class Handler:
    def __init__(self, directory, password=None, mechanism="PLAIN"):
        self.directory = Path(directory)
        self.password = password
        self.mechanism = mechanism

    @classmethod
    def from_cli(cls, parser, *args):
        return cls(*args)

    async def handle_EHLO(self, server, session, envelope, hostname, responses):
        session.host_name = hostname
        offer = f"250-AUTH {self.mechanism}"
        return [offer if line.startswith("250-AUTH") else line for line in responses]

    async def handle_AUTH(self, server, session, envelope, args):
        if args[0] != self.mechanism:
            return "504 5.5.4 unsupported mechanism"
        if self.mechanism == "LOGIN":
            user = await server.challenge_auth("Username:")
            credentials = b"\0" + user + b"\0" + await server.challenge_auth("Password:")
        else:
            credentials = base64.b64decode(args[1])
        if credentials.decode() != f"\0mailer\0{self.password}":
            return "535 5.7.8 bad credentials"
        session.authenticated = True
        return "235 2.7.0 accepted"

    async def handle_MAIL(self, server, session, envelope, address, options):
        if self.password and not session.authenticated:
            return "530 5.7.0 authentication required"
        previous_user = getattr(session, "previous_user", None)
        if previous_user == "then-limit":
            return "451 4.7.0 too many messages in this session"
        if previous_user == "then-hang":
            await asyncio.Event().wait()
        envelope.mail_from = address
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        user = address.split("@")[0]
        if user == "hang":
            await asyncio.Event().wait()
        if user in RECIPIENT_REPLIES:
            return RECIPIENT_REPLIES[user]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        user = session.previous_user = envelope.rcpt_tos[0].split("@")[0]
        if user in CONTENT_REPLIES:
            return CONTENT_REPLIES[user]
        self.store_message(server, session, envelope)
        if user == "store-and-close":
            server.transport.abort()
        if user == "store-and-hang":
            await asyncio.Event().wait()
        return "250 OK"

    def store_message(self, server, session, envelope):
        metadata = {
            "sender": envelope.mail_from,
            "recipients": envelope.rcpt_tos,
            "client_port": session.peer[1],
            "is_encrypted": server.transport.get_extra_info("ssl_object") is not None,
        }
        partial_path = self.directory / "partial"
        partial_path.write_bytes(json.dumps(metadata).encode() + b"\n" + envelope.original_content)
        partial_path.rename(self.directory / f"{time.monotonic_ns():020}.mail")

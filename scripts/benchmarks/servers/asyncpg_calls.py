"""The PostgreSQL calls of tidewheel_calls.lua, on asyncpg and uvloop."""
import asyncio
import itertools
import sys
import time
import urllib.parse

import asyncpg
import uvloop

pool = None
serials = itertools.count(2, 2)


class Connection(asyncpg.Connection):
    async def reset(self, *, timeout=None):
        """The pool would otherwise spend a round trip on each release."""


async def postgres_row():
    return (await pool.fetch("SELECT * FROM tides WHERE id = $1", 42))[0]["id"] == 42


async def postgres_rows():
    return len(await pool.fetch("SELECT * FROM tides WHERE id <= $1", 1000)) == 1000


async def postgres_transaction():
    key = next(serials) % 1000 + 1
    async with pool.acquire() as tx, tx.transaction():
        await tx.execute("UPDATE tides SET height = height - $1 WHERE id = $2", 0.5, key)
        tag = await tx.execute("UPDATE tides SET height = height + $1 WHERE id = $2", 0.5, key + 1)
    return tag == "UPDATE 1"


async def repeat(call, count):
    for _ in range(count):
        assert await call()


async def answer(reader, writer):
    global pool
    head = await reader.read(4096)
    if head:
        query = dict(urllib.parse.parse_qsl(head.split()[1][2:].decode()))
        url = f"postgresql://bench@127.0.0.1:{query['port']}/postgres"
        pool = pool or await asyncpg.create_pool(url, min_size=1, max_size=8, connection_class=Connection)
        call, count, fibers = globals()[query["call"]], int(query["count"]), int(query["fibers"])
        began = time.monotonic()
        await asyncio.gather(*(repeat(call, count // fibers) for _ in range(fibers)))
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n%f" % ((time.monotonic() - began) * 1000))
    writer.close()


async def main():
    await (await asyncio.start_server(answer, "127.0.0.1", int(sys.argv[1]))).serve_forever()


uvloop.install()
asyncio.run(main())

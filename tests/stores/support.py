import asyncio
import threading


async def while_the_log_is_busy(log, *calls):
    """Starts the calls while another thread holds the log. Only an event loop that still runs can end that."""
    holding, release = threading.Event(), threading.Event()

    def hold_the_log():
        with log.transaction():
            holding.set()
            assert release.wait(30), "the event loop was blocked"

    holder = asyncio.create_task(asyncio.to_thread(hold_the_log))
    await asyncio.to_thread(holding.wait)
    started = asyncio.gather(*calls)
    await asyncio.sleep(0.01)
    release.set()
    await asyncio.gather(holder, started)

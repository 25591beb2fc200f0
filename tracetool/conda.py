"""Gets packages from conda-forge, from the user's mirror of it, or from files that were brought to this machine."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

import rattler
from rattler.exceptions import SolverError

from tracetool import system, toolchain
from tracetool.condarc import CondaSettings, read_settings, without_credentials
from tracetool.errors import TracetoolError
from tracetool.output import atomic_file
from tracetool.toolchain import CHANNEL, NoSuchPackageError

T = TypeVar("T")

_LIST_TIMEOUT = 30
# What is assumed of a machine that packages are downloaded for.
_SYSTEMS = {
    "linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"},
    "osx": {"__unix": "0", "__osx": "12"},
    "win": {"__win": "10"},
}


class UnreachableError(TracetoolError):
    """The channel did not answer."""


def versions(names: Sequence[str]) -> list[str]:
    async def query(location: str, client: rattler.Client) -> list[str]:
        platforms = [rattler.Subdir.current(), rattler.Subdir("noarch")]  # Only a lack of the second is an error.
        asking = _gateway(client).query([location], platforms, list(names), recursive=False)
        answer = await asyncio.wait_for(asking, _LIST_TIMEOUT)
        return sorted({str(record.version) for records in answer for record in records})

    return _from_channel(query, "the list of versions")


def install(specs: Sequence[str], prefix: Path) -> None:
    """Files in the offline folder come first."""

    async def fetch(location: str, client: rattler.Client) -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve([location], specs, gateway=_gateway(client), virtual_packages=machine)
        await rattler.install(records, prefix, cache_dir=_downloads(), show_progress=False, client=client)

    async def unpack() -> None:
        from rattler.index import index_fs

        await index_fs(folder, write_zst=False, write_shards=False, force=True)
        await fetch(folder.as_uri(), rattler.Client())

    folder, wanted, platform = toolchain.cache_folder() / "offline", " ".join(specs), rattler.Subdir.current()
    if folder.is_dir():
        try:
            with suppress(SolverError):
                return _run(unpack)
        except Exception as error:  # rattler's exceptions have no narrower common base
            raise TracetoolError(f"cannot install {wanted} from the files in {folder}: {_cause(error)}") from error
    try:
        _from_channel(fetch, wanted)
    except UnreachableError as error:
        raise UnreachableError(
            f"{error}. Without a network, run `tracetool drivers download --platform {platform} -o offline {wanted}` "
            f"on any machine that has one, and copy the folder `offline` into {folder.parent}"
        ) from error


def download(spec: str, platform: str | None, folder: Path) -> list[Path]:
    """Puts the files of a package, and of all that it needs, into a folder that `install` can take them from."""
    from urllib.request import urlretrieve

    from rattler.package_streaming import download_to_path

    subdir = rattler.Subdir(platform) if platform else rattler.Subdir.current()
    machine = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in _SYSTEMS[str(subdir).partition("-")[0]].items()
    ]

    async def fetch(location: str, client: rattler.Client) -> list[Path]:
        records = await rattler.solve(
            [location], [spec], gateway=_gateway(client), platforms=[subdir, "noarch"], virtual_packages=machine
        )
        files = [folder / Path(each.subdir).name / Path(each.file_name).name for each in records]
        for record, file in zip(records, files, strict=True):
            if not file.exists():
                with atomic_file(file) as staged:
                    if record.url.startswith("file:"):
                        urlretrieve(record.url, staged)
                    else:
                        await download_to_path(client, record.url, staged)
                    _check_digest(staged, record)
        return files

    return _from_channel(fetch, spec, str(subdir))


def _check_digest(file: Path, record: rattler.RepoDataRecord) -> None:
    import hashlib

    with file.open("rb") as content:
        if record.sha256 and hashlib.file_digest(content, "sha256").digest() != record.sha256:
            raise TracetoolError(f"{record.file_name} arrived damaged")


def _downloads() -> Path:
    return toolchain.cache_folder() / "downloads"


def _gateway(client: rattler.Client) -> rattler.Gateway:
    return rattler.Gateway(_downloads(), client=client)


def _client(settings: CondaSettings) -> rattler.Client:
    """HTTPS_PROXY and its like need nothing from us. The settings of pixi and rattler apply too."""
    config = rattler.Config.load_from_default_locations("pixi")
    for scheme in settings.proxies.keys() & {"http", "https"}:
        proxy = settings.proxies[scheme]
        config.set(f"proxy-config.{scheme}", proxy if "://" in proxy else f"http://{proxy}")
    if settings.ssl_verify is False:
        config.set("tls-no-verify", "true")
    if not isinstance(settings.ssl_verify, str):
        return rattler.Client.from_config(config)
    # The client takes certificates only from this variable, when it is made. An application must not inherit it.
    before, os.environ["SSL_CERT_FILE"] = os.environ.get("SSL_CERT_FILE"), settings.ssl_verify
    try:
        return rattler.Client.from_config(config)
    finally:
        del os.environ["SSL_CERT_FILE"]
        os.environ.update({} if before is None else {"SSL_CERT_FILE": before})


def _from_channel(work: Callable[[str, rattler.Client], Awaitable[T]], wanted: str, target: str = "this machine") -> T:
    """Tries the channel's locations in turn."""
    settings = read_settings(CHANNEL)
    failure: TracetoolError = UnreachableError(f"cannot fetch {wanted}, since conda's settings say `offline`")
    for location in settings.locations:
        if settings.is_offline and not location.startswith("file:"):
            continue
        name = without_credentials(location)
        try:
            return _run(lambda: work(location, _client(settings)))  # noqa: B023
        except SolverError as error:
            failure = NoSuchPackageError(
                f"{name} has no {wanted} for {target}: {without_credentials(str(error).strip())}"
            )
        except TracetoolError:
            raise
        except Exception as error:
            message = f"cannot fetch {wanted} from {name}; is the network up? ({_cause(error)})"
            if (store := system.OWN_CERTIFICATE_STORE) and (
                isinstance(settings.ssl_verify, str) or os.environ.get("SSL_CERT_FILE")
            ):
                message += f". Your file of certificates has no effect on this system: add them to {store}"
            failure = UnreachableError(message)
    raise failure


def _cause(error: Exception) -> str:
    return without_credentials(str(error).strip().partition("\n")[0]) or "no answer"


def _run(work: Callable[[], Awaitable[T]]) -> T:
    """Runs a coroutine in a new thread, since the caller's may already run an event loop, as a notebook's does."""

    async def started() -> T:
        return await work()

    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(started())
        ended: SimpleQueue[Future[T]] = SimpleQueue()
        try:
            thread.submit(loop.run_until_complete, task).add_done_callback(ended.put)
            return system.take(ended).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)  # So that Ctrl-C does not wait for a download.

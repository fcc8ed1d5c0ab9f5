"""Install a conda package with py-rattler. `download.py` runs this as a process of its own."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Client, Gateway, VirtualPackage, install, solve


async def install_package(package: str, prefix: Path, downloads: Path) -> None:
    client = Client.default_client()
    records = await solve(
        [os.environ["HBSTAN_CHANNEL"]],  # not an argument, as other users can read those
        [package],
        gateway=Gateway(cache_dir=downloads / "index", client=client),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=downloads / "packages", client=client, show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(install_package(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:
        sys.exit(str(error))

"""Installs a conda environment file with py-rattler, for machines that have no conda client."""

import argparse
import asyncio
from pathlib import Path

import rattler
import yaml


async def install(prefix: Path, file: Path) -> None:
    environment = yaml.safe_load(file.read_text())
    channels = [name for name in environment["channels"] if name != "nodefaults"]
    records = await rattler.solve(
        channels, environment["dependencies"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    asyncio.run(install(arguments.prefix, arguments.file))

"""Remove source text and file paths from an executable, before it is shared."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

from ..errors import Location
from ..vm.bytecode import Program


def without_folders(program: Program) -> Program:
    """`program`, with each source file known by its name alone."""

    def shorten(location: Location) -> Location:
        name = re.split(r"[/\\]", location.file)[-1]
        return Location(name, location.line, location.excerpt.replace(location.file, name, 1))

    return _map_locations(program, cache(shorten))


def without_source(program: Program) -> Program:
    """`program`, with no file names, line numbers or lines of source."""
    return _map_locations(program, lambda _: None)


def _map_locations(program: Program, change: Callable[[Location], Location | None]) -> Program:
    sites = (
        site._replace(location=site.location and change(site.location)) for site in program.sites
    )
    kernels = (
        kernel._replace(
            checks=tuple(
                check._replace(location=check.location and change(check.location))
                for check in kernel.checks
            )
        )
        for kernel in program.kernels
    )
    remarks = (
        each._replace(location=each.location and change(each.location)) for each in program.remarks
    )
    return program._replace(sites=tuple(sites), kernels=tuple(kernels), remarks=tuple(remarks))

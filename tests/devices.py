"""How many of the eight simulated devices a test sees. All of them take much longer than one."""

from contextlib import contextmanager

import jax
import pytest

_all_devices = jax.devices


@contextmanager
def using(count):
    """Shows the library only the first `count` devices, or all of them for None."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "devices", lambda *_: _all_devices()[:count])
        patch.setattr(jax, "device_count", lambda *_: len(_all_devices()[:count]))
        yield

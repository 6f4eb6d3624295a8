"""A second device for machines that have none.

Every tensor stays in the host's memory, but those that were sent to `cuda` say so, and keep a GPU's rules:
they mix with the host's only as a GPU's may, and do not turn into arrays. Waits for the device are counted.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPU, HOST = torch.device("cuda", 0), torch.device("cpu")
_READS = {"item", "tolist", "equal", "nonzero", "__bool__", "__int__", "__float__", "__index__", "__format__"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
_ACROSS = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"}


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "is_pretended", False)


def _tensors(value):
    if isinstance(value, Tensor):
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [tensor for part in parts for tensor in _tensors(part)]


def _place(tensors, on_gpu):
    for tensor in _tensors(tensors):
        tensor.untyped_storage().is_pretended = on_gpu


class PretendGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits, self.is_watching = 0, True

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if not self.is_watching or name in _ACROSS - {"copy_"}:
            return func(*args, **kwargs)
        given = _tensors([args, kwargs])
        on_gpu = any(map(is_on_gpu, given))
        if name == "__get__" and on_gpu and func.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[func.__self__.__name__]
        if name in ("to", "cpu", "cuda") or kwargs.get("device") is not None:
            return self._move(func, list(args), kwargs)
        if name == "copy_":
            self.waits += is_on_gpu(args[1]) > is_on_gpu(args[0])
            return func(*args, **kwargs)
        if on_gpu:
            self._check(name, args, kwargs, given)
        result = func(*args, **kwargs)
        if on_gpu and name != "numpy":
            _place(result, True)
        return result

    def _check(self, name, args, kwargs, given):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("A tensor on the GPU was taken for an array.")
        indices = _tensors(args[1]) if name in _INDEXING and is_on_gpu(args[0]) else []
        self.waits += name in _READS or name == "numpy" or any(index.dtype == torch.bool for index in indices)
        strays = [each for each in given if not (is_on_gpu(each) or any(each is index for index in indices))]
        is_written = bool(strays) and strays[0] is args[0] and name.endswith("_") and not name.endswith("__")
        if any(each.dim() for each in strays) or is_written or (strays and name in ("stack", "cat")):
            raise RuntimeError(f"{name} mixes tensors on the GPU with those on the host.")
        if kwargs.get("generator"):
            raise RuntimeError(f"{name} draws on the GPU from a generator of the host.")

    def _move(self, func, args, kwargs):
        source = args[0] if args and isinstance(args[0], Tensor) else None
        was_on_gpu = on_gpu = source is not None and is_on_gpu(source)
        if func.__name__ in ("cpu", "cuda"):
            func, args = Tensor.to, [source, func.__name__]
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", HOST
        elif len(args) > 1 and isinstance(args[1], Tensor):
            on_gpu = is_on_gpu(args[1])
        elif len(args) > 1 and isinstance(args[1], str | torch.device):
            on_gpu, args[1] = torch.device(args[1]).type == "cuda", HOST
        if on_gpu and kwargs.get("generator"):
            raise RuntimeError(f"{func.__name__} draws on the GPU from a generator of the host.")
        self.waits += was_on_gpu > on_gpu
        result = func(*args, **kwargs)
        _place(result := result.clone() if on_gpu != was_on_gpu else result, on_gpu)
        return result


@contextmanager
def pretend_gpu(monkeypatch):
    mode, engine = PretendGPU(), torch.autograd.Variable._execution_engine

    def run_backward(outputs, cotangents, *options, **more):
        """The engine works below any mode, so its gradients are placed here."""
        on_gpu = is_on_gpu(outputs[0])
        assert all(is_on_gpu(each) == on_gpu for each in _tensors(cotangents)), "a cotangent is on the other device"
        mode.is_watching = False
        try:
            _place(slopes := engine.run_backward(outputs, cotangents, *options, **more), on_gpu)
        finally:
            mode.is_watching = True
        return slopes

    monkeypatch.setattr(torch.autograd.Variable, "_execution_engine", SimpleNamespace(run_backward=run_backward))
    card = SimpleNamespace(uuid="pretended", total_memory=80 << 30)
    answers = {"device_count": 1, "init": None, "device": nullcontext(), "get_device_properties": card}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    with mode:
        yield mode

"""The kinds of device, with the numbers that DLPack gives them."""

TYPES = {
    "cpu": 1,
    "cuda": 2,
    "opencl": 4,
    "vulkan": 7,
    "metal": 8,
    "vpi": 9,
    "rocm": 10,
    "ext_dev": 12,
    "webgpu": 15,
    "hexagon": 16,
}
KINDS = {number: kind for kind, number in TYPES.items()}


def device_name(device_type: int, device_id: int) -> str:
    kind = KINDS.get(device_type, f"device{device_type}")
    return f"{kind}({device_id})"

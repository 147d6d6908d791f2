"""PyTorch over Muster. Importing this module also registers the muster:// init method.

import muster.torch
torch.distributed.init_process_group("gloo", init_method="muster://")
"""

from muster._torch_groups import device_mesh, process_group
from muster._torch_store import Store

__all__ = ["Store", "device_mesh", "process_group"]

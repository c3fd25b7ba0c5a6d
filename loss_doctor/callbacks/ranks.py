"""How the processes of one job come to one decision. Each must make the same calls in the same order."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Ranks:
    """This process's rank among the trainer's. A process group may hold others, which train something else."""

    rank: int = 0
    size: int = 1
    device: Any = None

    @property
    def can_agree(self) -> bool:
        """Whether the ranks can talk: there is only one, or torch.distributed's group is exactly these."""
        if self.size == 1:
            return True
        group = sys.modules.get("torch.distributed")
        return bool(group and group.is_available() and group.is_initialized() and group.get_world_size() == self.size)

    def first_with(self, *flags: bool) -> list[int | None]:
        """Returns, for each flag, the lowest rank on which it is set, or None if it is set on none."""
        firsts = [self.rank if flag else self.size for flag in flags]
        if self.size > 1:
            torch = sys.modules["torch"]
            shared = torch.tensor(firsts, device=self.device)
            torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MIN)
            firsts = shared.tolist()
        return [first if first < self.size else None for first in firsts]

    def broadcast(self, message: bytes, sender: int) -> bytes:
        box = [message]
        sys.modules["torch"].distributed.broadcast_object_list(box, sender, device=self.device)
        return box[0]

"""What a person may do. Each permission includes those before it."""

from typing import Literal, get_args

Permission = Literal["look", "operate", "approve"]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)


def has_permission(held: Permission, needed: Permission) -> bool:
    return PERMISSIONS.index(held) >= PERMISSIONS.index(needed)

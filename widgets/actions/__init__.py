"""The action registry and the operator input behind menus, shortcuts, buttons and drags."""

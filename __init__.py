"""Concept Discovery: find, compose and use the concepts in unlabelled pictures."""

from typing import TYPE_CHECKING

from .import_path import keep_folders_private

if TYPE_CHECKING:
    from .nodes import ConceptDiscoveryExtension

WEB_DIRECTORY = "js"

keep_folders_private()


def comfy_entrypoint() -> "ConceptDiscoveryExtension":
    """Called by ComfyUI. The import waits until here because the command runs without a host."""
    from .nodes import ConceptDiscoveryExtension

    return ConceptDiscoveryExtension()

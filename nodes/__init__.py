"""The nodes: each is a schema, one call and its outputs."""

from comfy_api.latest import ComfyExtension, io

from . import classification, composition, discovery, grouping, matching
from .routes import add_routes


class ConceptDiscoveryExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        add_routes()  # not in `on_load`, which ComfyUI 0.3.75 never calls
        kinds = grouping, discovery, composition, classification, matching
        return [node for kind in kinds for node in kind.NODES]

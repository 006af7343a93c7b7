"""The nodes that load the demo checkpoints."""

from comfy_api.latest import ComfyExtension, io

from . import flow_model, model


def _loader(node_id: str, display_name: str, description: str) -> io.Schema:
    return io.Schema(
        node_id=node_id,
        display_name=display_name,
        category="concept discovery/demo",
        description=description,
        inputs=[],
        outputs=[
            io.Model.Output(display_name="model"),
            io.Clip.Output(display_name="clip"),
            io.Vae.Output(display_name="vae"),
        ],
    )


class DemoCheckpoint(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return _loader(
            "ConceptDemoCheckpoint",
            "Demo Checkpoint",
            "A tiny text-to-image model that draws tinted garments at 64 px.",
        )

    @classmethod
    def execute(cls) -> io.NodeOutput:
        return io.NodeOutput(*model.load_checkpoint())


class DemoFlowCheckpoint(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return _loader(
            "ConceptDemoFlowCheckpoint",
            "Demo Flow Checkpoint",
            "A tiny flow model of Z-Image's kind that draws tinted garments at 64 px.",
        )

    @classmethod
    def execute(cls) -> io.NodeOutput:
        return io.NodeOutput(*flow_model.load_checkpoint())


class DemoExtension(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [DemoCheckpoint, DemoFlowCheckpoint]

"""Save GAN Latents and Load GAN Latents."""

from pathlib import Path

from comfy_api.latest import io

from ...backends.comfy.gan_files import LATENT_FOLDER, chosen_file, latent_files, latent_folder
from ...formats.files import file_stamp, natural_key
from ...formats.latents import SUFFIX, read_latents, write_latents
from ...kernels.matching.generator import Latents
from ..saving import SavingNode
from .inputs import CATEGORY, GanLatents


def _file(name: str) -> Path:
    return chosen_file(name, latent_files(SUFFIX), f"input/{LATENT_FOLDER}")


class SaveLatents(SavingNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="KMMSaveLatents",
            display_name="Save GAN Latents",
            category=CATEGORY,
            description="Writes latents to a file, to draw the same pictures again.",
            is_output_node=True,
            inputs=[
                GanLatents.Input("latents", tooltip="From a match, a sweep or GAN Generate."),
                io.String.Input(
                    "name",
                    default="latents",
                    tooltip=f"The file's name in output/{LATENT_FOLDER}. A name that is taken "
                    "gets a number.",
                ),
            ],
            outputs=[],
        )

    @classmethod
    def execute(cls, latents: Latents, name: str) -> io.NodeOutput:
        file = write_latents(latents, latent_folder(), name)
        return cls.report(name, file, [file], {"text": [file.name]}, entry=file.name)


class LoadLatents(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="KMMLoadLatents",
            display_name="Load GAN Latents",
            category=CATEGORY,
            description="Loads a file from Save GAN Latents.",
            inputs=[
                io.Combo.Input(
                    "name",
                    options=sorted(latent_files(SUFFIX), key=natural_key),
                    tooltip=f"A file in output/{LATENT_FOLDER} or input/{LATENT_FOLDER}.",
                )
            ],
            outputs=[GanLatents.Output(display_name="latents", tooltip="For GAN Generate.")],
        )

    @classmethod
    def fingerprint_inputs(cls, name: str | None = None) -> str | float:
        return float("nan") if name is None else file_stamp(_file(name))

    @classmethod
    def execute(cls, name: str) -> io.NodeOutput:
        return io.NodeOutput(read_latents(_file(name)))

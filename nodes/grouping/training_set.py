"""The Save Training Set node."""

from comfy_api.latest import io

from ...backends.comfy.folders import output_folder
from ...backends.comfy.progress import NodeProgress
from ...formats.files import name_to_save
from ...formats.trainers import LAYOUT_HELP, SAVED_AT, TRAINERS
from ...formats.training_sets import save_training_set
from ...kernels.grouping import Groups
from ..saving import SavingNode
from ..sockets import CATEGORY, PictureGroups


class SaveTrainingSet(SavingNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptSaveDataset",
            display_name="Save Training Set",
            category=CATEGORY,
            description="Writes the groups as a data set for kohya, ai-toolkit or OneTrainer, with "
            "captions, masks and that trainer's configuration.",
            is_output_node=True,
            inputs=[
                PictureGroups.Input("groups", tooltip="From Find Groups."),
                io.String.Input(
                    "name",
                    default="training_set",
                    tooltip="A new folder in ComfyUI's output folder. A name that is taken gets "
                    "a number.",
                ),
                io.Combo.Input("layout", list(TRAINERS), default="kohya", tooltip=LAYOUT_HELP),
            ],
            outputs=[],
        )

    @classmethod
    def execute(cls, groups: Groups, name: str, layout: str) -> io.NodeOutput:
        wanted = output_folder() / name_to_save(name)
        saved = save_training_set(groups, wanted, layout, NodeProgress())
        shown = {"text": [saved.folder.name], SAVED_AT: [saved.folder.absolute().as_posix()]}
        return cls.report(name, saved.folder, saved.files, shown)

"""The Sort By Groups node."""

from comfy_api.latest import io
from torch import Tensor

from ...backends.comfy.extractor_files import extractor_roots
from ...backends.comfy.managed import Managed
from ...backends.comfy.progress import NodeProgress
from ...kernels.concepts.classification.by_groups import sort_by_groups
from ...kernels.grouping import Groups
from ...kernels.pictures import InMemory
from ...networks.extractors import DEFAULT, load_extractor
from ..grouping.finding import feature_store
from ..sockets import CATEGORY, PictureGroups, to_pictures, whole_lists
from .labelling import check_later, label_outputs, labelled, picture_inputs


class SortByGroups(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ConceptSortByGroups",
            display_name="Sort By Groups",
            category=CATEGORY,
            description="Labels each picture with the group that it resembles, or with 'no match'. "
            "It needs no checkpoint.",
            is_input_list=True,
            inputs=[
                PictureGroups.Input("groups", tooltip="From Find Groups, with your corrections."),
                *picture_inputs("The pictures' names, for the sheet and for Save Labels."),
            ],
            outputs=label_outputs(),
        )

    @classmethod
    @whole_lists("images", "names")
    def execute(
        cls, groups: Groups, images: list[Tensor], names: list[str] | None = None
    ) -> io.NodeOutput:
        pictures, observe = InMemory(to_pictures(images), names), NodeProgress()
        check_later(pictures.tensors, names, groups.names, groups.names, observe)
        features = groups.features or Managed(
            load_extractor(groups.extractor or DEFAULT, roots=extractor_roots())
        )
        return labelled(sort_by_groups(groups, pictures, features, feature_store(), observe))

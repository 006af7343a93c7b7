"""Jobs from the page, made to take a second or two."""

from graphs import node

from concept_discovery.demo.examples import on_the_demo

FEW_STEPS = {
    "DiscoverConcepts": {"steps": 2, "samples": 1, "features": ["100", 0]},
    "ConceptGroups": {"features": ["100", 0]},
    "KSampler": {"steps": 2},
    "ConceptAttentionMaps": {"steps": 1, "features": ["100", 0]},
    "ConceptClassifier": {"max_draws": 1},
    "KMMLatentMatch": {"steps": 3, "pool": 16},
    "KMMWeightSweep": {"steps": 3, "pool": 16},
    "ConceptName": {"words": "sneaker, bag, dress, trousers"},
}


def quickly(**changes):
    """A swap that puts in the demo's models and few steps. `changes` are inputs by node type."""

    def swap(graph):
        for each in on_the_demo(graph).values():
            kind = each["class_type"]
            if each["inputs"].get("extractor") == "dinov2-small":
                each["inputs"]["extractor"] = "pixels"
            each["inputs"] |= FEW_STEPS.get(kind, {}) | changes.get(kind, {})
        return graph | {"100": node("ConceptFeatures", extractor="pixels")}

    return swap


def run(comfy, swap):
    """The job's outputs by node, and the nodes that did not have to run."""
    entry = comfy.wait(comfy.queue(swap))
    messages = dict(entry["status"]["messages"])
    assert "execution_success" in messages, messages
    return entry["outputs"], set(messages["execution_cached"]["nodes"])

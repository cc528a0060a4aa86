import pytest

from epc_server.admin.model_changes import describe_changes
from fleetlink.config.model_spec import ModelSpec, TaskSpec


@pytest.mark.parametrize(("kind", "stored"), [("segmentation", "pixels"), ("detection", "boxes")])
def test_another_list_of_classes_leaves_masks_and_boxes_in_use(kind, stored):
    def described(*classes):
        old, new = (
            ModelSpec("m", {"t": TaskSpec(kind, classes=each)}) for each in (("a", "b", "c"), classes)
        )
        return "\n".join(describe_changes(old, new))

    assert f"Cars keep those {stored}" in described("a", "b")
    assert "Add those frames again" in described("a", "b", "c", "d")
    assert "keep their samples" in described("c", "b", "a")
    assert "no longer fit" not in described("c", "b", "a")

"""Exports DETR as a teacher: `python export_detr.py detr.onnx`. It needs `pip install transformers timm`."""

import json
import sys

import onnx
import torch
from transformers import DetrForObjectDetection

detr = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50", attn_implementation="eager").eval()


class Outputs(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.detr = detr

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        found = self.detr(pixel_values=pixel_values)
        return found.logits, found.pred_boxes


torch.onnx.export(
    Outputs().eval(),
    (torch.zeros(1, 3, 256, 320),),
    sys.argv[1],
    input_names=["pixel_values"],
    output_names=["logits", "pred_boxes"],
    dynamic_axes={"pixel_values": {2: "height", 3: "width"}},
    dynamo=False,
)
model = onnx.load(sys.argv[1])
onnx.helper.set_model_props(model, {"names": json.dumps(detr.config.id2label)})  # so agent.toml needs no list
onnx.save(model, sys.argv[1])

"""Optional pretrained models: SAM 2.1 for masks and OWL-ViT for open-vocabulary detection.

Each model is loaded on first use, in a worker process that the operator can cancel. An environment variable
overrides its default with another model name or a directory.
"""

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from backend.common.errors import make_refused_error
from backend.common.progress import track_operation
from backend.common.refusal_codes import RefusalCode
from backend.common.serialization import Array
from backend.common.worker_process import WorkerProcess
from backend.domain.selection import ImageClick

MASK_MODEL = "POSEDECK_MASK_MODEL", "facebook/sam2.1-hiera-tiny"
DETECTOR_MODEL = "POSEDECK_DETECTOR_MODEL", "google/owlvit-base-patch32"
MAX_QUERY_LENGTH = 200

# Normalization statistics of the training data. The models' own image processors require torchvision.
_IMAGENET_MEAN_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLIP_MEAN_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_MAX_QUERY_TOKENS = 16

_worker = WorkerProcess()


def predict_mask(color: Array, clicks: Sequence[ImageClick] = (), box: Array | None = None) -> Array:
    """Return the (H, W) bool mask of the object at `clicks`, or in `box` (left, top, right, bottom)."""
    return _run_in_worker("Segmenting with", MASK_MODEL, _predict_mask, color, clicks, box)


def detect_objects(color: Array, text: str) -> tuple[Array, Array]:
    """Return (N, 4) pixel boxes that may contain `text` and their scores from 0 to 1, best first."""
    return _run_in_worker("Searching with", DETECTOR_MODEL, _detect_objects, color, text)


def _run_in_worker[Result, *Arguments](
    action_text: str,
    model_setting: tuple[str, str],
    function: Callable[[str, *Arguments], Result],
    *arguments: *Arguments,
) -> Result:
    """Call `function` with the configured model name. `model_setting` is its variable and its default."""
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise make_refused_error(
            RefusalCode.NO_MODELS,
            "This needs the optional models, which are not installed.",
            # No interpreter path, because a model provider may receive this text.
            "Click the object instead. To add the `models` extra, run `pip install torch transformers` "
            "in Posedeck's environment.",
        )
    environment_variable, default_name = model_setting
    model_name = os.environ.get(environment_variable) or default_name
    with track_operation(f"{action_text} {model_name}…") as operation:
        return _worker.call_function(operation, function, model_name, *arguments)


def _predict_mask(model_name: str, color: Array, clicks: Sequence[ImageClick], box: Array | None) -> Array:
    model = _load_pretrained("Sam2Model", model_name)
    torch = importlib.import_module("torch")
    input_size = model.config.prompt_encoder_config.image_size
    height, width = color.shape[:2]
    scale = np.array([input_size / width, input_size / height])
    prompts = {}
    if clicks:
        prompts["input_points"] = torch.tensor(
            [[[(scale * (click.u, click.v)).tolist() for click in clicks]]]
        )
        prompts["input_labels"] = torch.tensor([[[int(click.is_positive) for click in clicks]]])
    if box is not None:
        prompts["input_boxes"] = torch.tensor([[(box * np.tile(scale, 2)).tolist()]])
    with torch.inference_mode():
        pixel_values = torch.from_numpy(_preprocess_image(color, input_size, *_IMAGENET_MEAN_STD))
        result = model(pixel_values=pixel_values, multimask_output=len(clicks) == 1, **prompts)
    mask_logits = result.pred_masks[0, 0, result.iou_scores[0, 0].argmax()].numpy()
    return cv2.resize(mask_logits, (width, height)) > 0


def _detect_objects(model_name: str, color: Array, text: str) -> tuple[Array, Array]:
    model = _load_pretrained("OwlViTForObjectDetection", model_name)
    tokenizer = _load_pretrained("AutoTokenizer", model_name)
    torch = importlib.import_module("torch")
    tokens = tokenizer(
        [f"a photo of {text}"], truncation=True, max_length=_MAX_QUERY_TOKENS, return_tensors="pt"
    )
    with torch.inference_mode():
        pixel_values = torch.from_numpy(
            _preprocess_image(color, model.config.vision_config.image_size, *_CLIP_MEAN_STD)
        )
        result = model(
            pixel_values=pixel_values, input_ids=tokens.input_ids, attention_mask=tokens.attention_mask
        )
    scores = result.logits[0, :, 0].sigmoid().numpy()
    order = np.argsort(-scores)
    centers, sizes = np.hsplit(result.pred_boxes[0].numpy()[order], 2)
    corners = np.hstack([centers - sizes / 2, centers + sizes / 2]).clip(0, 1)
    return corners * np.tile(color.shape[1::-1], 2), scores[order]


@functools.cache
def _load_pretrained(class_name: str, model_name: str) -> Any:
    with track_operation("Importing PyTorch…") as operation:
        try:
            importlib.import_module("torch")
            model_class = getattr(importlib.import_module("transformers"), class_name)
            operation.report(f"Loading {model_name}, which is downloaded once…")
            return model_class.from_pretrained(model_name)
        except (ImportError, OSError, ValueError) as error:
            cause = f"The model {model_name!r} could not be loaded: {str(error).strip().partition('\n')[0]}"
            advice = "Check its name, the network and the `models` extra."
            raise make_refused_error(RefusalCode.NO_MODELS, cause, advice) from error


def _preprocess_image(color: Array, input_size: int, mean: Sequence[float], std: Sequence[float]) -> Array:
    normalized = (
        cv2.resize(color, (input_size, input_size), interpolation=cv2.INTER_CUBIC) / 255 - mean
    ) / std
    return normalized.transpose(2, 0, 1)[None].astype(np.float32)
